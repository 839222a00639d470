"""Time the commands and their Python counterparts. See ``--help``."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/commands.py"), run_name="__main__")
