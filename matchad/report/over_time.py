"""A cohort over time, in words and tables. They hold counts and shares, and no subject."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from matchad.errors import counted
from matchad.report.text import TextTable, number, span

if TYPE_CHECKING:
    from matchad.forecast.scores import ForecastScores


def forecast_sentence(scores: Mapping[str, "ForecastScores"]) -> list[str]:
    """The forecasts' skill, if there are any."""
    parts = [
        f"{each.skill:z.0%} ({each.skill_interval[0]:z.0%} to {each.skill_interval[1]:z.0%}) "
        f"from a history {name.replace('_', ' ')}"
        for name, each in scores.items()
    ]
    saved = " and ".join(parts)
    return [f"Of a Markov model's error at a later visit, forecasts save {saved}."] if parts else []


def forecast_table(scores: Mapping[str, "ForecastScores"]) -> TextTable:
    """Each kind of history against the Markov model."""
    header = ["Held-out forecasts", "pairs", "error", "Markov's", "skill", "95% interval"]
    rows = [
        [
            name.replace("_", " "),
            f"{each.n:,}",
            *map(number, (each.ranked_probability_score, each.markov_score, each.skill)),
            span(*each.skill_interval),
        ]
        for name, each in scores.items()
    ]
    note = (
        "A pair is a visit and a later diagnosis. The error is the ranked probability score, and "
        "skill the share of it that is saved. The Markov model knows the last diagnosis, if the "
        "history has one, and the time since."
    )
    return TextTable([header, *rows], note)


def transition_table(transitions: pd.DataFrame) -> TextTable:
    """From each stage, the share of the next diagnoses in each."""
    rows = [
        [str(stage), f"{counts.sum():,}", *(f"{n / counts.sum():.0%}" for n in counts)]
        for stage, counts in transitions.iterrows()
        if counts.sum()
    ]
    header = ["Next diagnosis, after", "n", *map(str, transitions.columns)]
    return TextTable([header, *rows], "Over each person's consecutive diagnoses, at any distance.")


def risk_table(scores: "ForecastScores") -> TextTable:
    """How many got worse, in groups of rising forecast risk."""
    names = ["lowest", *(f"group {i}" for i in range(2, len(scores.risk_groups))), "highest"]
    rows = [
        [
            name,
            f"{group.n:,}",
            f"{group.years:.1f}",
            f"{group.forecast:.0%}",
            f"{group.observed:.0%}",
        ]
        for name, group in zip(names, scores.risk_groups, strict=True)
    ]
    note = f"Forecast and observed differ by {number(scores.calibration_error)} on average."
    header = ["Forecast risk", "pairs", "mean years ahead", "forecast worse", "observed worse"]
    return TextTable([header, *rows], note)


def real_change_sentences(transport: pd.DataFrame) -> list[str]:
    """For each step that people were seen to take, whether the plan knew where they would go."""
    said = []
    for row in transport.to_dict("records"):
        if pd.notna(row.get("plan_cosine")):
            is_better = row["plan_gain_low"] > 0
            is_worse = row["plan_gain_high"] < 0
            verdict = "better than" if is_better else "worse than" if is_worse else "as well as"
            said.append(
                f"In {counted(int(row['followed']), 'subject')} who went from {row['from']} to "
                f"{row['to']}, the plan matches the real change {verdict} the mean shift does: the "
                f"mean cosines are {row['plan_cosine']:z.2f} and {row['mean_shift_cosine']:z.2f}."
            )
    return said
