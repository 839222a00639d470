"""The subcommands. Each checks its input first, and only then imports what it needs."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchad.cli.processes import exit_on_signal, is_first
from matchad.cli.stops import command_line, reporting, resumable, resume_line
from matchad.errors import InputError, counted
from matchad.files import check_writable
from matchad.runs.config import D, resolve
from matchad.settings import (
    AdaptSettings,
    DataSettings,
    EvaluateSettings,
    FitSettings,
    ForecastSettings,
    PredictSettings,
    SimulateSettings,
    SuggestSettings,
    TrainSettings,
    ValidateSettings,
    validate,
)

if TYPE_CHECKING:
    from matchad.cohort.cohort import Cohort
    from matchad.runs.folder import RunFolder


def run_train(out: Path | None, config: Path | None, resume: Path | None, **options: Any) -> None:
    """``matchad train``, in each of its processes."""
    resumed, settings = _settings("train", TrainSettings, out, config, resume, options)
    if not is_first(settings.trainer):
        with exit_on_signal(None):
            _train_worker(settings, resumed)
        return
    cohort = _read("train", settings, resumed, out)

    from matchad.cli import terminal
    from matchad.crossfit.data import with_folds
    from matchad.runs.folder import start_run
    from matchad.runs.startup import data_module
    from matchad.threads import task_threads
    from matchad.training.devices import accelerator

    checkpoint = None
    fitting: FitSettings = settings
    if resumed:
        from matchad.runs.checkpoint import continuation

        checkpoint, fitting = continuation(resumed, settings)
    to_fit, folds = with_folds(cohort, fitting)
    accelerator(fitting.trainer)  # a missing GPU is reported before a folder is made
    folder = resumed or start_run("train", out, settings, cohort)
    hint = resume_line("train", folder.path)
    processes = settings.trainer.processes
    with resumable(hint), exit_on_signal(hint) if processes > 1 else nullcontext(), task_threads():
        if processes > 1:
            print(f"\nWaiting for all {processes} processes.", flush=True)
        data = data_module(to_fit, fitting, folds, needed_next="matchad.runs.train")

        from matchad.cli.progress import Progress
        from matchad.runs.train import report_training, train

        trained = train(
            data,
            folder,
            resume=checkpoint,
            callbacks=[Progress()],
            will_report=not settings.no_report,
        )
        assert trained is not None
        terminal.show_run(trained, folder)
        if not settings.no_report:
            with reporting(folder.path):
                report_training(trained, folder)
            print(f"Report:      {folder.report}")


def _train_worker(settings: TrainSettings, resumed: "RunFolder | None") -> None:
    """A further process of DDP, which prints and writes nothing."""
    from matchad.cohort.read import read_cohort
    from matchad.runs.checkpoint import continuation
    from matchad.runs.folder import RunFolder
    from matchad.runs.train import train
    from matchad.training.datamodule import CohortDataModule

    checkpoint, fitting = continuation(resumed, settings)
    data = CohortDataModule(read_cohort(settings), fitting)
    train(data, resumed or RunFolder(Path()), resume=checkpoint, writes=False)


def run_evaluate(
    out: Path | None,
    config: Path | None,
    resume: Path | None,
    jobs: int,
    cluster: str | None,
    **options: Any,
) -> None:
    if jobs == 0:
        raise InputError("--jobs cannot be 0. Leave it out to use all cores.")
    folder, settings = _settings("evaluate", EvaluateSettings, out, config, resume, options)
    cohort = _read("evaluate", settings, folder, out)

    from matchad.cli import leaderboard, terminal
    from matchad.evaluation.plan import make_plan
    from matchad.evaluation.runner import on_cluster
    from matchad.runs.evaluate import evaluate, report_evaluation
    from matchad.runs.folder import start_run

    plan = make_plan(cohort, settings)
    again = ["--cluster", cluster] if cluster else []
    with on_cluster(cluster):
        folder = folder or start_run("evaluate", out, settings, cohort)
        leaderboard.show_plan(plan)
        with resumable(resume_line("evaluate", folder.path, *again)):
            result = evaluate(plan, folder, jobs=jobs, cluster=cluster)
            leaderboard.show_evaluation(plan, result, folder)
            if not settings.no_report:
                with reporting(folder.path):
                    terminal.show_warnings(report_evaluation(plan, result, folder))
                print(f"Report:      {folder.report}")


def _settings(
    command: str,
    kind: type[D],
    out: Path | None,
    config: Path | None,
    resume: Path | None,
    options: dict[str, Any],
) -> tuple["RunFolder | None", D]:
    """The folder to resume, if any, and the run's settings."""
    if not resume:
        return None, resolve(kind, config, options)
    if out or config or set(options) - {"trainer.accelerator"}:
        raise InputError(
            "--resume takes its settings from the run's folder. Give it alone, or with "
            "--trainer.accelerator."
        )
    from matchad.runs.folder import reopen_run

    return reopen_run(command, resume, kind, options)


def _read(
    command: str, settings: DataSettings, resumed: "RunFolder | None", out: Path | None
) -> "Cohort":
    """Check the destination, then read the cohort and show it."""
    from matchad.cli import terminal
    from matchad.cohort.read import read_cohort
    from matchad.runs.folder import check_free

    if resumed:
        check_writable(resumed.path)
    else:
        check_free(command, out)
    cohort = read_cohort(settings)
    if not settings.data:
        print(
            "No table was given, so this is the built-in CSF cohort (Craig-Schapiro et al. 2011)."
        )
    terminal.show_cohort(cohort)
    return cohort


def run_predict(
    model: Path, data: list[Path], out: Path, explain: Path | None, **options: Any
) -> None:
    from matchad.cli import terminal
    from matchad.runs.predict import predict

    replaced = out.exists()
    staged = predict(model, data, out, validate(PredictSettings, options), explain)
    terminal.show_account(staged.account)
    terminal.show_list(staged.sentences)
    print(
        f"\n{'Replaced' if replaced else 'Wrote'} {out}"
        + (f", and wrote {explain}" if explain else "")
    )


def run_forecast(model: Path, data: list[Path], out: Path, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.forecast import forecast

    replaced = out.exists()
    done = forecast(model, data, out, validate(ForecastSettings, options))
    terminal.show_account(done.account)
    terminal.show_list(done.sentences)
    print(f"\n{'Replaced' if replaced else 'Wrote'} {out}")


def run_validate(model: Path, out: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.validate import report_validation, validate_files

    settings = validate(ValidateSettings, options)
    validation, folder = validate_files(model, settings, out)
    terminal.show_validation(validation, folder)
    if not settings.no_report:
        with reporting(folder.path):
            report_validation(validation, folder)
        print(f"Report:      {folder.report}")


def run_adapt(model: Path, out: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.adapt import adapt_files, report_adaptation

    settings = validate(AdaptSettings, options)
    adapted, folder = adapt_files(model, settings, out)
    terminal.show_adaptation(adapted, folder)
    if not settings.no_report:
        with reporting(folder.path):
            report_adaptation(adapted, folder)
        print(f"Report:      {folder.report}")


def run_suggest(out: Path, config: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.notes import warnings_in
    from matchad.runs.suggest import read_reachable, suggest

    settings = resolve(SuggestSettings, config, options)
    reachable = read_reachable(settings, out)
    terminal.show_cohort(reachable.cohort)
    notes = suggest(reachable, settings, out)
    print()
    terminal.show_list([f"Wrote {out}.", *(n.sentence() for n in notes if n.level != "warning")])
    terminal.show_warnings(warnings_in(notes))
    rounds = [part for path in (*settings.suggested, out) for part in ("--suggested", path)]
    drop = ["--drop", reachable.flag] if reachable.flag else []
    line = command_line(*rounds, *drop)
    print("\nEnter their diagnoses, and give train or the next suggest:", line)


def run_prepare(out: Path, config: Path | None, **options: Any) -> None:
    from matchad.cli import terminal
    from matchad.runs.prepare import prepare

    settings = resolve(TrainSettings, config, options)
    if not settings.data:
        raise InputError("Name the tables or the folder to prepare. See 'matchad prepare --help'.")
    terminal.show_prepared(*prepare(settings, out))
    print(f"\nWrote {out}. To train: matchad train {command_line(out)}")


def run_simulate(out: Path, **options: Any) -> None:
    from matchad.runs.simulate import simulate

    settings = validate(SimulateSettings, options)
    paths = simulate(settings, out)
    print(f"Wrote {counted(settings.subjects, 'simulated subject')} to", *paths, sep="\n  ")


COMMANDS: dict[str, Callable[..., None]] = {
    "train": run_train,
    "evaluate": run_evaluate,
    "predict": run_predict,
    "forecast": run_forecast,
    "validate": run_validate,
    "adapt": run_adapt,
    "suggest": run_suggest,
    "prepare": run_prepare,
    "simulate": run_simulate,
}
