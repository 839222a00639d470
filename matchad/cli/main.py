"""The ``matchad`` command. Each subcommand imports what it needs, and checks its input first."""

import io
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matchad.cli.arguments import parse
from matchad.errors import InputError, Terminated, counted
from matchad.settings import PredictSettings, SimulateSettings, validate


def main(argv: list[str] | None = None) -> int:
    """Run a command. Returns 0; 2 for bad input; 130 after Ctrl-C; 143 after SIGTERM."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a column name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        commands: dict[str, Callable[..., None]] = {
            "train": _train,
            "predict": _predict,
            "prepare": _prepare,
            "simulate": _simulate,
        }
        commands[arguments.pop("command")](**arguments)
    except InputError as error:
        print(f"matchad: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"matchad: {place}{error.strerror or error}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Terminated as stop:
        return stop.code
    return 0


def _train(out: Path | None, config: Path | None, resume: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.cohort.read import read_cohort
    from matchad.runs.config import resolve
    from matchad.runs.folder import reopen_run, start_run

    if resume and (out or config or options):
        raise InputError("--resume takes all settings from the run's folder. Give it alone.")
    folder, settings = reopen_run(resume) if resume else (None, resolve(config, options))
    cohort = read_cohort(settings)
    if not settings.data:
        print(
            "No table was given, so this is the built-in CSF cohort (Craig-Schapiro et al. 2011)."
        )
    terminal.show_cohort(cohort)

    from matchad.cli.progress import Progress
    from matchad.runs.train import train
    from matchad.training.datamodule import CohortDataModule
    from matchad.training.fit import accelerator

    data = CohortDataModule(cohort, settings)
    accelerator(settings.trainer)  # a missing GPU is reported before a folder is made
    folder = folder or start_run(out, settings, cohort)
    try:
        result = train(data, folder, [Progress()])
    except (KeyboardInterrupt, Terminated):
        command = shlex.join(["matchad", "train", "--resume", str(folder.path)])
        print(f"\nInterrupted. To continue: {command}", file=sys.stderr)
        raise
    terminal.show_run(result, folder)


def _predict(model: Path, data: list[Path], out: Path, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.predict import predict

    replaced = out.exists()
    staged = predict(model, data, out, validate(PredictSettings, options))
    terminal.show_account(staged.account)
    terminal.show_predictions(staged.predictions, [])
    print(f"\n{'Replaced' if replaced else 'Wrote'} {out}")


def _prepare(out: Path, config: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.config import resolve
    from matchad.runs.prepare import prepare

    settings = resolve(config, options)
    if not settings.data:
        raise InputError("Name the tables or the folder to prepare. See 'matchad prepare --help'.")
    terminal.show_prepared(*prepare(settings, out))
    print(f"\nWrote {out}. To train: matchad train {shlex.quote(str(out))}")


def _simulate(out: Path, **options: Any) -> None:
    from matchad.runs.simulate import simulate

    settings = validate(SimulateSettings, options)
    paths = simulate(settings, out)
    print(f"Wrote {counted(settings.subjects, 'simulated subject')} to", *paths, sep="\n  ")
