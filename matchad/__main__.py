"""``python -m matchad``."""

from matchad.cli.main import run

run()
