import os
import signal
from pathlib import Path

import pandas as pd
import pytest
from distributed import LocalCluster

from matchad.cohort.simulate.table import simulate_table
from matchad.evaluation import runner

OPTIONS = [
    *("--methods", "paper,gradient_boosting,logistic_regression", "--budgets", "20,100%"),
    *("--draws", 2, "--feature-sets", "without mri", "--sweep", "k=5,10", "--model.rounds", 1),
    *("--model.steps", 3, "--model.pretrain_epochs", 1),
]


@pytest.fixture(scope="module")
def first(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    table = simulate_table(150, seed=0, labelled=0.8)
    table.loc[table["label"].first_valid_index(), "id"] = "=1+1"
    table.to_csv(folder / "cohort.csv", index=False)
    run = cli(
        "evaluate",
        folder / "cohort.csv",
        *OPTIONS,
        "--jobs",
        1,
        "--out",
        folder / "run",
        report=True,
    )
    run.folder, run.again = folder / "run", ["evaluate", "--config", folder / "run/config.yaml"]
    return run


def assert_same(folder, other):
    assert Path(folder, "predictions.csv").read_text() == (other / "predictions.csv").read_text()
    ours, theirs = (
        pd.read_csv(Path(f, "scores.csv")).drop(columns="seconds") for f in (folder, other)
    )
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_the_leaderboard_tables_and_figures(first):
    assert first.code == 0 and "16 fits" in first.out and "left" in first.err
    scores = pd.read_csv(first.folder / "scores.csv").query("budget == '100%' and setting.isna()")
    board = [line.split()[:2] for line in first.out.split("seconds\n")[1].splitlines()[:4]]
    ranked = scores.sort_values("kappa", ascending=False)
    assert board == [[row.method, f"{row.kappa:.3f}"] for row in ranked.itertuples()]
    for name in "predictions", "draws", "stages", "confusion", "comparisons", "subgroups":
        assert "method" in pd.read_csv(first.folder / f"{name}.csv")
    page = (first.folder / "report.html").read_text()
    assert "reaches a kappa of" in page and "From normal to mci" in page and "sim0-" not in page
    assert "mri" not in set(pd.read_csv(first.folder / "importance.csv")["block"])
    drawn = {path.stem.removesuffix("_graph") for path in first.folder.glob("figures/*_graph.svg")}
    assert drawn == {"leaderboard", "label_curve", "sensitivity", "subgroups", "confusion"}


def test_several_processes_give_the_same_scores(cli, first):
    assert cli(*first.again, "--jobs", 2, "--out", "run").code == 0
    assert_same("run", first.folder)


def test_a_dask_cluster_gives_the_same_scores(cli, first):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        assert cli(*first.again, "--cluster", cluster.scheduler_address, "--out", "run").code == 0
        assert cluster.scheduler.n_tasks >= 16
    assert_same("run", first.folder)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_continues_to_the_same_scores(cli, first, monkeypatch, stop, code):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    ran, run_trial = [], runner.run_trial

    def counting(cell):
        ran.append(cell)
        if len(ran) == 6:
            os.kill(os.getpid(), stop)
        return run_trial(cell)

    monkeypatch.setattr(runner, "run_trial", counting)
    broken = cli(*first.again, "--jobs", 1, "--out", "run")
    assert broken.code == code and "matchad evaluate --resume run" in broken.err
    next(Path("run/cells").iterdir()).write_bytes(b"")  # as a power cut can leave it
    assert "not a run of 'matchad train'" in cli("train", "--resume", "run").err
    assert cli("evaluate", "--resume", "run", "--jobs", 1).code == 0
    assert len(ran) == 16 + 2
    assert_same("run", first.folder)


def test_a_failed_cell_is_reported_and_can_be_tried_again(cli, first, monkeypatch):
    run_trial = runner.run_trial
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_trial", lambda c: 1 / 0 if c.name == "paper" else run_trial(c))
        run = cli(*first.again, "--jobs", 1, "--out", "run")
    assert "4 fits failed" in run.out and "ZeroDivisionError" in run.out
    assert "paper" not in set(pd.read_csv("run/scores.csv")["method"])
    assert cli("evaluate", "--resume", "run", "--jobs", 1).code == 0
    assert_same("run", first.folder)


@pytest.mark.parametrize(
    "options", [["--budgets", "2"], ["--methods", "xgboost"], ["--protocols", "sites"]]
)
def test_a_refusal_leaves_no_folder(cli, first, options):
    run = cli(*first.again, *options, "--out", "run")
    assert run.code == 2 and run.err.count("\n") == 1 and not Path("run").exists()


def test_kept_cells_are_not_used_for_an_edited_config(cli, first):
    options = ["--methods", "majority", "--budgets", 20, "--jobs", 1]
    assert cli(*first.again, *options, "--out", "run").code == 0
    assert cli(*first.again, *options, "--seed", 1, "--out", "other").code == 0
    Path("run/config.yaml").write_text(Path("other/config.yaml").read_text())
    assert cli("evaluate", "--resume", "run", "--jobs", 1).code == 0
    assert_same("run", Path("other"))


@pytest.mark.slow
def test_a_killed_worker_gets_a_sentence_and_the_line_that_resumes(cli, table, monkeypatch):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    table.to_csv("t.csv", index=False)
    monkeypatch.setattr(runner, "_attempt", die)
    result = cli("evaluate", "t.csv", "--out", "run", "--jobs", 2)
    assert result.code == 1 and "fewer --jobs" in result.err
    assert "matchad evaluate --resume run" in result.err
