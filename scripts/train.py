"""The same command as ``matchad train``."""

import sys

try:
    from matchad.cli.main import main
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Install the project first: pip install -e . && python scripts/train.py")

sys.exit(main(["train", *sys.argv[1:]]))
