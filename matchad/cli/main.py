"""The ``matchad`` command. Each subcommand imports what it needs, and checks its input first."""

import io
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchad.cli.arguments import parse
from matchad.errors import InputError, Terminated, counted
from matchad.runs.config import D, resolve
from matchad.settings import (
    EvaluateSettings,
    PredictSettings,
    SimulateSettings,
    TrainSettings,
    validate,
)

if TYPE_CHECKING:
    from matchad.cohort.cohort import Cohort
    from matchad.runs.folder import RunFolder


def main(argv: list[str] | None = None) -> int:
    """Run a command. Returns 0; 2 for bad input; 130 after Ctrl-C; 143 after SIGTERM."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a column name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        commands: dict[str, Callable[..., None]] = {
            "train": _train,
            "evaluate": _evaluate,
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
    from matchad.runs.folder import start_run

    folder, settings, cohort = _open_run("train", TrainSettings, out, config, resume, options)

    from matchad.cli.progress import Progress
    from matchad.runs.train import report_training, train
    from matchad.training.datamodule import CohortDataModule
    from matchad.training.fit import accelerator

    data = CohortDataModule(cohort, settings)
    accelerator(settings.trainer)  # a missing GPU is reported before a folder is made
    folder = folder or start_run("train", out, settings, cohort)
    with _resumable("train", folder.path):
        trained = train(data, folder, [Progress()])
        terminal.show_run(trained, folder)
        if not settings.no_report:
            report_training(data, trained, folder)
            print(f"Report:      {folder.report}")


def _evaluate(
    out: Path | None,
    config: Path | None,
    resume: Path | None,
    jobs: int,
    cluster: str | None,
    **options: Any,
) -> None:
    from matchad.runs.folder import start_run

    if jobs == 0:
        raise InputError("--jobs cannot be 0. Leave it out to use all cores.")
    folder, settings, cohort = _open_run("evaluate", EvaluateSettings, out, config, resume, options)

    from matchad.cli import leaderboard
    from matchad.evaluation.plan import make_plan
    from matchad.evaluation.runner import on_cluster
    from matchad.runs.evaluate import evaluate, report_evaluation

    plan = make_plan(cohort, settings)
    with on_cluster(cluster):
        folder = folder or start_run("evaluate", out, settings, cohort)
        leaderboard.show_plan(plan)
        with _resumable("evaluate", folder.path, *(["--cluster", cluster] if cluster else [])):
            result = evaluate(plan, folder, jobs, progress=True)
            leaderboard.show_evaluation(plan, result, folder)
            if not settings.no_report:
                report_evaluation(plan, result, folder)
                print(f"Report:      {folder.report}")


def _open_run(
    command: str,
    kind: type[D],
    out: Path | None,
    config: Path | None,
    resume: Path | None,
    options: dict[str, Any],
) -> tuple["RunFolder | None", D, "Cohort"]:
    """The folder to resume, if any; the settings; and the cohort, which is shown."""
    from matchad.cli import terminal
    from matchad.cohort.read import read_cohort
    from matchad.runs.folder import reopen_run

    if resume and (out or config or options):
        raise InputError("--resume takes all settings from the run's folder. Give it alone.")
    folder, settings = (
        reopen_run(command, resume, kind) if resume else (None, resolve(kind, config, options))
    )
    cohort = read_cohort(settings)
    if not settings.data:
        print(
            "No table was given, so this is the built-in CSF cohort (Craig-Schapiro et al. 2011)."
        )
    terminal.show_cohort(cohort)
    return folder, settings, cohort


@contextmanager
def _resumable(command: str, folder: Path, *options: str) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, print the command that continues."""

    def terminate(*_: object) -> None:
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except (KeyboardInterrupt, Terminated):
        line = shlex.join(["matchad", command, "--resume", str(folder), *options])
        print(f"\nInterrupted. To continue: {line}", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _predict(
    model: Path, data: list[Path], out: Path, explain: Path | None, **options: Any
) -> None:
    from matchad.cli import terminal
    from matchad.runs.predict import predict

    replaced = out.exists()
    staged = predict(model, data, out, validate(PredictSettings, options), explain)
    terminal.show_account(staged.account)
    terminal.show_predictions(staged.predictions, [])
    print(
        f"\n{'Replaced' if replaced else 'Wrote'} {out}"
        + (f", and wrote {explain}" if explain else "")
    )


def _prepare(out: Path, config: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.prepare import prepare

    settings = resolve(TrainSettings, config, options)
    if not settings.data:
        raise InputError("Name the tables or the folder to prepare. See 'matchad prepare --help'.")
    terminal.show_prepared(*prepare(settings, out))
    print(f"\nWrote {out}. To train: matchad train {shlex.quote(str(out))}")


def _simulate(out: Path, **options: Any) -> None:
    from matchad.runs.simulate import simulate

    settings = validate(SimulateSettings, options)
    paths = simulate(settings, out)
    print(f"Wrote {counted(settings.subjects, 'simulated subject')} to", *paths, sep="\n  ")
