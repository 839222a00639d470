"""Time the commands and their Python counterparts. See ``--help``."""

from matchad.benchmark.main import main

main()
