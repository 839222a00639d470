"""``matchad simulate`` as a function."""

from pathlib import Path

from matchad.cohort.simulate import simulate_table
from matchad.errors import InputError
from matchad.runs.tables import write_csv
from matchad.settings import SimulateSettings


def simulate(settings: SimulateSettings, folder: Path) -> Path:
    """Write a simulated cohort into ``folder``, and return its file."""
    path = folder / "cohort.csv"
    if path.exists():
        raise InputError(f"{path} already exists. Choose another --out.")
    write_csv(simulate_table(settings.subjects, settings.seed, settings.labelled), path)
    return path
