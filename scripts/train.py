"""The same command as ``matchad train``."""

import sys

try:
    from matchad.cli.main import run
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Install the project first: pip install -e . && python scripts/train.py")

run(["train", *sys.argv[1:]])
