"""``python -m matchad``."""

import sys

from matchad.cli.main import main

sys.exit(main())
