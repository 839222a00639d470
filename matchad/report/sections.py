"""The sections of the report on a fit. They hold counts, means and scores, and no subject."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from matchad.cohort.cohort import Cohort
from matchad.errors import counted, listing
from matchad.notes import Note
from matchad.report import changes, figures, over_time
from matchad.report.page import Plot, Section
from matchad.report.summary import describe_cohort, kappa_span, score_table, stage_table
from matchad.report.text import TextTable, estimate, number, p_value, span

if TYPE_CHECKING:
    from matchad.analysis.courses import Courses
    from matchad.scoring.metrics import Scores

CAUTION = (
    "This is for research, not for diagnosis. What changes between stages is a comparison and a "
    "coupling of groups, not any person's future."
)
_SCORED = {
    "out_of_fold": "labelled rows, each staged without any label of its subject",
    "masked": "rows whose labels were masked",
    "other_visits": "labelled visits, each staged with the person's other diagnoses",
    "sites_held_out": "labelled rows, each staged without any label from its site",
}


def score_sentences(scores: Mapping[str, "Scores"], logistic: Mapping[str, "Scores"]) -> list[str]:
    """How well the stages agree with held-out labels."""
    said: list[str] = []
    for name, scored in scores.items():
        sentence = f"Of {scored.n:,} {_SCORED[name]}, {scored.accuracy:.0%} got the labelled stage."
        if scored.kappa is not None:
            sentence += f" Kappa is {scored.kappa:z.2f} ({kappa_span(scored)})"
            if name in logistic:
                sentence += f", against {number(logistic[name].kappa, 2)} for logistic regression"
            sentence += "." if said else ". Chance gives 0, and full agreement 1."
        said.append(sentence)
    return said


def change_sentences(shifts: pd.DataFrame) -> list[str]:
    """Each step's largest shifts that stand clear of 0, even among so many."""
    said = []
    for (start, end), step in shifts.groupby(["from", "to"], sort=False):
        clear = step[step["p_holm"] < 0.05].head(3).to_dict("records")
        named = listing(f"{row['name']} ({row['shift']:+.1f} SD)" for row in clear)
        finding = (
            f"the largest clear changes are in {named}" if clear else "no feature clearly changes"
        )
        said.append(f"From {start} to {end}, {finding}.")
    return said


def account_section(cohort: Cohort, flags: Sequence[str], notes: Sequence[Note]) -> Section:
    """The cohort's size and stages, and the notes on its rows and columns but for warnings."""
    size, stages, *blocks = describe_cohort(cohort)
    of_rows, of_fit = (
        [note.sentence() for note in each if note.level != "warning"]
        for each in (cohort.account.in_order, notes)
    )
    return Section("The rows", [f"{size} {stages}"], [*blocks, *of_rows, *flags, *of_fit])


def scores_section(
    scores: Mapping[str, "Scores"], baselines: Mapping[str, Mapping[str, "Scores"]]
) -> Section:
    text = (
        "Each row is staged by a model trained without its label. The scores describe subjects "
        "like the labelled ones. Balanced accuracy, F1 and AUROC are averages over the stages."
    )
    plots = [
        Plot(
            f"confusion_{name}",
            figures.confusion_figure(scored.confusion, list(scored.recall), ""),
            f"The {scored.n:,} {_SCORED[name]}. A cell's shade is its share of the row.",
        )
        for name, scored in scores.items()
    ]
    tables = [score_table(scores, baselines), stage_table(scores["out_of_fold"])]
    return Section("Held-out scores", [text], tables=tables, plots=plots)


def calibration_section(bins: pd.DataFrame, names: list[str], scores: "Scores") -> Section:
    if bins.empty:
        return Section("Calibration", ["It could not be computed: that takes 40 labelled rows."])
    caption = (
        "Held-out rows in equal groups, by their probability of each stage. On the diagonal, a "
        "probability of 70% is right 70% of the time."
    )
    figure = figures.calibration_figure(bins, names)
    text = (
        f"Out of fold, the top probability is off by {scores.calibration_error:.3f} on average, "
        f"sampling noise included. Log loss is {scores.log_loss:.3f}, and the Brier score "
        f"{scores.brier:.3f}."
    )
    return Section("Calibration", [text], plots=[Plot("calibration", figure, caption)])


def courses_section(courses: "Courses") -> Section:
    """Transitions between stages, and how well the forecasts do."""
    tables = [over_time.transition_table(courses.transitions)]
    paragraphs = over_time.forecast_sentence(courses.forecasts)
    plots = []
    if courses.forecasts:
        paragraphs.append(Note("seen_again").sentence())
        tables.append(over_time.forecast_table(courses.forecasts))
    scores = courses.forecasts.get("with_diagnoses")
    if scores and len(scores.risk_groups) > 1:
        tables.append(over_time.risk_table(scores))
        forecast, observed = zip(
            *((g.forecast, g.observed) for g in scores.risk_groups), strict=True
        )
        caption = (
            "Held-out pairs of visits in equal groups, by the forecast of a worse stage than the "
            "last diagnosis. On the diagonal, as many got worse as were forecast to."
        )
        plots.append(Plot("forecast_calibration", figures.risk_figure(forecast, observed), caption))
    tables = [table for table in tables if len(table.rows) > 1]
    return Section(
        "Over time", paragraphs or ["This run has no forecasts."], tables=tables, plots=plots
    )


def embedding_section(points: np.ndarray, stage: np.ndarray, names: list[str]) -> Section:
    if len(points) < 2:
        return Section("The embedding", ["It could not be drawn: that takes 10 subjects."])
    caption = (
        "Each point is the mean of five or more similar subjects, coloured by its stage. The model "
        "was trained to part the stages, so their separation here is no evidence."
    )
    figure = figures.landmark_figure(points, stage, names)
    return Section("The embedding", plots=[Plot("embedding", figure, caption)])


def chain_section(transport: pd.DataFrame, notes: Sequence[str], names: list[str]) -> Section:
    title = "The chain of stages"
    if transport.empty:
        return Section(title, ["No distance or shift could be computed."], notes)
    text = (
        "Each distance is a debiased Wasserstein distance between the labelled subjects of two "
        "stages, in embeddings that never saw those labels. Its unit is the whole cohort's spread. "
        "What shuffled labels would give is subtracted, and p compares with such shuffles."
    )
    rows = [
        [
            f"{row['from']} to {row['to']}",
            *estimate(row, "distance"),
            p_value(row["p"]),
            f"{row['marginal_error']:.0e}",
        ]
        for row in transport.to_dict("records")
    ]
    table = TextTable([["Step", "distance", "95% interval", "p", "plan's marginal error"], *rows])
    caption = "A longer step is a larger distance. A dotted one cannot be told from chance."
    plot = Plot("chain", changes.chain_figure(transport, names), caption)
    return Section(
        title, [text, *over_time.real_change_sentences(transport)], notes, [table], [plot]
    )


def changes_sections(shifts: pd.DataFrame) -> list[Section]:
    """One for each step."""
    sections: list[Section] = []
    for (start, end), step in shifts.groupby(["from", "to"], sort=False):
        title = f"From {start} to {end}"
        known = step.dropna(subset="shift")
        text = "Differences between the labelled subjects of the two stages, in measured values. "
        text += _adjustments(known["adjusted_for"])
        if lacking := len(step) - len(known):
            text += f" Too rarely measured, or without spread: {counted(lacking, 'feature')}."
        if known.empty:
            sections.append(Section(title, [text]))
            continue
        rows = [
            [
                row["name"],
                f"{row['shift']:+.2f}",
                span(row["shift_low"], row["shift_high"]),
                f"{row['change']:+,.0f}" if abs(row["change"]) >= 100 else f"{row['change']:+.3g}",
                p_value(row["p_holm"]),
            ]
            for row in known.head(changes.SHOWN).to_dict("records")
        ]
        header = ["Feature", "shift (SD)", "95% interval", "in its units", "p"]
        note = f"The largest of {len(known):,}. Only p is corrected for that many (Holm)."
        caption = "Blue falls, orange rises, and grey has an interval that includes 0."
        plot = Plot(f"shifts_{len(sections) + 1}", changes.shift_figure(known, ""), caption)
        sections.append(
            Section(title, [text], tables=[TextTable([header, *rows], note)], plots=[plot])
        )
    return sections


def _adjustments(adjusted_for: pd.Series) -> str:
    lists = sorted((names.split(";") for names in adjusted_for.unique() if names), key=len)
    if not lists:
        return "They are not adjusted: no feature has a usual name for age, sex or head size."
    return f"They are adjusted, where it applies, for {listing(lists[-1])}."


def importance_section(importance: pd.DataFrame, ordered: bool) -> Section:
    what = "severity" if ordered else "probability of their class"
    text = (
        f"Shapley values share out a subject's {what} among the features, against a subject with "
        "typical values. They describe the model, and not causes. Features that say the same thing "
        "split their share."
    )
    blocks = (
        importance[importance["encoder"] == "all"].groupby("block")["share"].agg(["size", "sum"])
    )
    rows = [
        [str(block), f"{size:,}", f"{share:.0%}"]
        for block, size, share in blocks.sort_values("sum", ascending=False).itertuples()
    ]
    plot = Plot("importance", changes.importance_figure(importance), "From a sample of the cohort.")
    table = TextTable([["Block", "features", "share"], *rows])
    return Section("What the model weighs", [text], tables=[table], plots=[plot])
