"""``matchad simulate`` as a function."""

from pathlib import Path

from matchad.cohort.simulate.adni import simulate_adni
from matchad.cohort.simulate.nacc import simulate_nacc
from matchad.cohort.simulate.table import simulate_table, simulate_visits
from matchad.errors import InputError
from matchad.runs.tables import write_csv
from matchad.settings import SimulateSettings


def simulate(settings: SimulateSettings, folder: Path) -> list[Path]:
    """Write a simulated cohort into ``folder``, and return its files."""
    if settings.format == "table":
        draw = simulate_visits if settings.visits else simulate_table
        tables = {"cohort.csv": draw(settings.subjects, settings.seed, settings.labelled)}
    else:
        study = simulate_nacc if settings.format == "nacc" else simulate_adni
        tables = study(settings.subjects, settings.seed)
    paths = [folder / name for name in tables]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} already exists. Choose another --out.")
    for path, table in zip(paths, tables.values(), strict=True):
        write_csv(table, path)
    return paths
