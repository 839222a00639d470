import json
import re
import shutil
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from matchad.cohort.simulate.table import simulate_table
from matchad.notes import _WORDING, without_advice

MARKUP = "<script>alert(1)</script>$\\frac{$"
FORMULA = "=1+1 " + "very long name " * 12


def text_of(folder):
    page = Path(folder, "report.html").read_text(encoding="utf-8")
    return " ".join(unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split())


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    """A cohort whose stage and column names look like code."""
    folder = tmp_path_factory.mktemp("report")
    table = simulate_table(300, seed=0, labelled=0.7).replace({"label": {"mci": MARKUP}})
    table[FORMULA.strip()] = (table["label"] == "dementia") * 3 + np.linspace(0, 1, 300)
    table.to_csv(folder / "cohort.csv", index=False)
    options = ["--stages", f"normal,{MARKUP},dementia", "--model.alpha", 0.25]
    assert (
        cli("train", folder / "cohort.csv", *options, "--out", folder / "run", report=True).code
        == 0
    )
    return folder / "run"


def test_the_page_opens_with_the_answer_and_states_the_runs_own_settings(run):
    text, scores = text_of(run), pd.read_json(run / "metrics.json", typ="series")["out_of_fold"]
    answer = text[: text.index("The cohort")]
    assert f"Kappa is {scores['kappa']:.2f}" in answer
    assert f"{scores['logistic_regression']['kappa']:.2f} for logistic regression" in answer
    assert text.count("for research") == 1 and "not any person's future" in answer
    assert "with alpha 0.25" in text and "6 joint steps" in text and "Left hippocampus" in text


def test_the_page_shows_the_numbers_of_the_metrics_and_the_tables(run):
    text, metrics = text_of(run), json.loads((run / "metrics.json").read_text())
    scores = metrics["out_of_fold"]
    assert f"{scores['age_and_sex']['kappa']:z.2f} for age and sex alone" in text
    assert f"small error, is {scores['quadratic_kappa']:.2f}" in text
    assert f"{MARKUP} or worse {scores['boundaries'][0]['sensitivity']:.2f}" in text
    women = next(group for group in scores["subgroups"] if group["subgroup"] == "female")
    assert f"sex: female {women['subjects']} {women['kappa']:.2f}" in text
    share = pd.read_csv(run / "prevalence.csv")["prevalence"][0]
    assert share == pytest.approx(metrics["prevalence"]["stages"][0]["prevalence"], rel=1e-4)
    assert f"{share:.1%} for normal" in text.partition("The cohort")[0]
    assert len(pd.read_csv(run / "added_value.csv")) == len(metrics["added_value"]["blocks"])
    assert (
        "arXiv:2512.17276" in text and "published effects of" in text.partition("Subjects were")[2]
    )
    assert "were adjusted" not in text and "suggested by" not in text


def test_the_checklist_points_only_to_what_the_run_has(run):
    page = (run / "report.html").read_text()
    titles = set(re.findall("<h2>(.*)</h2>", page))
    rows = re.findall(r'"row">(\d+\w?) .*\n<td>(.*?)</td>', page.partition("<h2>TRIPOD")[2])
    for _, where in rows:
        assert all(place in titles or (run / place).exists() for place in where.split("; "))
    assert {"14", "22", "23a"} <= dict(rows).keys() and "23b" not in dict(rows)
    assert "23b performance by centre" in page.partition("The author must supply")[2]


def test_the_methods_mention_adjustment_sites_and_suggested_labels(cli):
    table = simulate_table(200, seed=0, labelled=0.6).assign(site=["a", "b"] * 100)
    table.to_csv("t.csv", index=False)
    table.query("label != ''")[["id"]][:30].to_csv("asked.csv", index=False)
    options = ["--adjust", "age,sex", "--site", "site", "--suggested", "asked.csv"]
    assert cli("train", "t.csv", *options, "--out", "run", report=True).code == 0
    text = text_of("run")
    assert "adjusted for age, sex, by ridge" in text and "suggested by the model" in text
    assert "site: a" in text and "23b performance by centre Subgroups" in text


def test_a_replay_is_shown_as_chosen_against_random_diagnoses(cli, staged):
    x, y = staged(200)
    x.assign(label=y).to_csv("t.csv", index=False)
    options = ["--methods", "suggested,majority", "--budgets", 40, "--draws", 1, "--jobs", 1]
    options += ["--model.rounds", 1, "--model.steps", 1]
    cli("evaluate", "t.csv", *options, "--out", "run", report=True)
    kappa = pd.read_csv("run/scores.csv").set_index("method")["kappa"]
    gain = kappa["suggested"] - kappa["matchad"]
    assert gain and f"chosen ones change kappa by {gain:+.3f}" in text_of("run")
    assert "chosen diagnoses" in Path("run/figures/suggested_graph.svg").read_text()
    assert "suggested" not in Path("run/figures/leaderboard_graph.svg").read_text()


def test_no_wording_tells_a_reader_of_the_page_to_give_an_option():
    texts = [text for level in ("info", "warning", "left_out") for text in _WORDING[level].values()]
    for text in texts:
        plain = re.sub(r"\{[^}]*\}", "0.5", text)
        kept = without_advice(plain)
        assert "--" not in kept.replace("by --", ""), text
        assert kept.startswith(re.split(r"[.:]| \(", plain)[0])
        assert kept == plain or "--" in plain


def test_warnings_have_the_same_words_in_the_terminal_the_scores_and_the_page(cli, staged):
    x, y = staged(200)
    x["marker"] = 5 * (y == 2) + np.linspace(0, 1, 200)
    x.loc[100:, "f9"] += 30
    x.assign(label=np.where(x.index < 100, y, -1)).to_csv("t.csv", index=False)
    out = cli("train", "t.csv", "--out", "run", report=True).out
    warnings = json.loads(Path("run/metrics.json").read_text())["warnings"]
    assert "'marker' alone splits" in warnings[0] and "unlabelled subjects differ" in warnings[1]
    top = text_of("run").partition("The cohort")[0]
    assert all(warning in out.partition("Warnings:")[2] for warning in warnings)
    assert "--drop" in warnings[0] and "--" not in text_of("run")
    assert f"{warnings[0].partition(': if')[0]}." in top and warnings[1] in top


def test_an_evaluation_names_its_feature_sets_and_compares_them(cli, staged):
    x, y = staged(500)
    x.assign(label=y).to_csv("t.csv", index=False)
    options = ["--methods", "majority", "--budgets", "100%", "--draws", 3, "--jobs", 1]
    options += ["--model.rounds", 1, "--model.steps", 1, "--feature-sets", "f0+f9,all,noise=f8+f9"]
    out = cli("evaluate", "t.csv", *options, "--out", "run", report=True).out
    scores = pd.read_csv("run/scores.csv").query("method == 'matchad'").set_index("features")
    gains = scores["kappa"] - scores["kappa"]["f0+f9"]
    np.testing.assert_allclose(scores["kappa_gain"], gains, atol=1e-5)
    for text in out, text_of("run").partition("The cohort")[0]:
        assert all(f"the feature set '{name}'" in text for name in scores.index)
        assert f"ahead of 'f0+f9', by difference in kappa: 'all' ({gains['all']:.2f}" in text
        assert "behind 'f0+f9', by difference in kappa: 'noise'" in text


def test_names_stay_text_in_the_page_the_figures_and_the_tables(run):
    assert "<script" not in (run / "report.html").read_text() and MARKUP in text_of(run)
    assert MARKUP in "".join(
        ElementTree.parse(run / "figures/calibration.svg").getroot().itertext()
    )
    assert f"'{FORMULA.strip()}" in set(pd.read_csv(run / "progression.csv")["feature"])
    assert f"'{FORMULA.strip()}" in pd.read_csv(run / "displacement.csv")
    pages = (run / "figures/all.pdf").read_bytes().count(b"/Type /Page ")
    assert (run / "figures/roc.svg").exists() and pages == len([*run.glob("figures/*.svg")])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_chromium_finds_no_error_request_or_overflow_at_phone_width(run):
    address, problems, requests = (run / "report.html").as_uri(), [], []
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 740})
        for event in "console", "pageerror", "dialog", "requestfailed":
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len([*run.glob("figures/*.svg")]) and min(widths) > 0
    assert problems == [] and [url for url in requests if not url.startswith("data:")] == [address]


@pytest.mark.parametrize(
    ("labels", "options", "says", "steps"),
    [
        (["pear", "fig", "plum"] * 20, [], "classes have no order", 0),
        (["CN", "AD"] * 30, [], "From CN to AD", 1),
        (["CN", "AD"] * 30, ["--stages", "CN,MCI,AD"], "'MCI' has 0 labelled subjects", 1),
        (["CN", "MCI"] * 30 + ["AD"] * 3, ["--method", "dssl"], "'AD' has 3 labelled subjects", 1),
        (
            ["CN"] * 30 + ["AD"] * 5,
            ["--method", "paper", "--model.pretrain_epochs", 1],
            "no fold",
            1,
        ),
        (["CN", "AD", "", ""], [], "could not be drawn", 0),
    ],
)
def test_a_report_says_what_could_not_be_computed(cli, labels, options, says, steps):
    table = simulate_table(len(labels), seed=0, labelled=0).iloc[:, :9]
    table.assign(label=labels).to_csv("cohort.csv", index=False)
    assert cli("train", "cohort.csv", *options, "--out", "run", report=True).code == 0
    assert says in text_of("run") and not re.search(r"\bnan\b|\bNone\b", text_of("run"))
    assert len(pd.read_csv("run/transport.csv")) == steps


def test_the_results_are_saved_before_the_report_and_resume_adds_it(cli, table, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    table.to_csv("cohort.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("matchad.runs.train.analyse", interrupted)
        assert cli("train", "cohort.csv", "--out", "run", report=True).code == 130
    before = Path("run/predictions.csv").read_text()
    assert Path("run/model.ckpt").exists() and not Path("run/report.html").exists()
    assert cli("train", "--resume", "run").code == 0
    assert "Kappa is" in text_of("run") and Path("run/predictions.csv").read_text() == before
