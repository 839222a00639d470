"""Figures of what changes between stages, and of what the model weighs."""

import pandas as pd
from matplotlib.figure import Figure

from matchad.report.figures import forest_figure, stage_colours
from matchad.report.style import ACCENT, CONTRAST, MUTED, clipped, styled

SHOWN = 12


@styled
def chain_figure(transport: pd.DataFrame, names: list[str]) -> Figure:
    """The stages from top to bottom, each step as long as its distance."""
    chain = [str(name) for name in (transport["from"].iloc[0], *transport["to"])]
    longest = max(transport["distance"].fillna(0).max(), 1e-9)
    lengths = (transport["distance"].fillna(0) / longest).clip(lower=0.35)
    places = [0, *lengths.cumsum()]
    figure = Figure(figsize=(5.2, 0.7 + 1.1 * places[-1]), layout="constrained")
    axes = figure.subplots()
    colours = dict(zip(names, stage_colours(len(names)), strict=True))
    for top, bottom, row in zip(places, places[1:], transport.to_dict("records"), strict=False):
        style = "-" if row["p"] < 0.05 else ":"
        axes.plot([0, 0], [top, bottom], style, color=MUTED, linewidth=2)
        text = "not computed" if pd.isna(row["distance"]) else f"distance {row['distance']:.2f}"
        axes.text(0.05, (top + bottom) / 2, text, va="center", color="#56606a")
    axes.scatter([0] * len(chain), places, s=260, color=[colours[n] for n in chain], zorder=3)
    for place, name in zip(places, chain, strict=True):
        axes.text(0.05, place, clipped(name), va="center", weight="bold")
    axes.set(xlim=(-0.05, 1), ylim=(places[-1] + 0.2, -0.2))
    axes.set_axis_off()
    return figure


def shift_figure(shifts: pd.DataFrame, title: str) -> Figure:
    """One step's largest shifts. Grey ones have an interval that includes 0."""
    top = shifts.head(SHOWN).sort_values("shift")
    colours = [
        ACCENT if high < 0 else CONTRAST if low > 0 else MUTED
        for low, high in zip(top["shift_low"], top["shift_high"], strict=True)
    ]
    label = "Shift in standard deviations, with 95% interval"
    return forest_figure(top, top["name"], "shift", colours, title, label)


@styled
def importance_figure(importance: pd.DataFrame) -> Figure:
    """The weightiest features of the whole model, beside each encoder's values for them."""
    whole = importance[importance["encoder"] == "all"].head(SHOWN)
    figure = Figure(figsize=(6.4, 1.1 + 0.25 * len(whole)), layout="constrained")
    axes = figure.subplots()
    places = range(len(whole))
    axes.barh(places, whole["importance"], color=ACCENT, alpha=0.8, height=0.65)
    for encoder, marker in ("1", "o"), ("2", "s"):
        if len(of_encoder := importance[importance["encoder"] == encoder].set_index("feature")):
            sizes = of_encoder.loc[whole["feature"], "importance"]
            axes.plot(sizes, places, marker, color="black", mfc="white", label=f"encoder {encoder}")
            axes.legend(loc="lower right")
    axes.set_yticks(places, [clipped(name) for name in whole["name"]])
    axes.set(ylim=(len(whole) - 0.4, -0.6), xlabel="Mean absolute Shapley value")
    axes.grid(axis="x")
    return figure
