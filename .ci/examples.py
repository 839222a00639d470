"""Run the manual's ``sh`` and ``python`` blocks in order, in the working directory.

A block is skipped if the line before it is a comment that starts with ``not run``.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(<!-- not run.*\n)?```(sh|python)\n((?s:.*?))^```", re.MULTILINE)

shutil.copytree(ROOT / "configs", "configs")
for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
    for skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not skipped:
            print(f"{page.name}: {code.splitlines()[0]}", flush=True)
            program = ["bash", "-e"] if language == "sh" else [sys.executable]
            subprocess.run([*program, "-c", code], check=True, stdout=subprocess.DEVNULL)
