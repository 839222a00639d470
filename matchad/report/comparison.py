"""The figures of an evaluation, from its tables."""

from collections.abc import Iterator
from itertools import cycle

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from matchad.report.figures import confusion_figure, forest_figure
from matchad.report.findings import Findings
from matchad.report.page import Plot, Section
from matchad.report.style import ACCENT, MUTED, styled

_KAPPA = "Kappa on test subjects, with 95% interval"
_CURVES = 6


def comparison_section(found: Findings, feature_set: int) -> Section:
    """The findings' tables, and each figure that they have rows for."""
    suffix = found.protocol + (f"_set{feature_set + 1}" if feature_set else "")
    plots = [Plot(f"{name}_{suffix}", figure, text) for name, figure, text in _figures(found)]
    return Section(found.title, tables=found.tables(), plots=plots)


def _figures(found: Findings) -> Iterator[tuple[str, Figure, str]]:
    method = found.method
    board = found.board
    if len(board):
        colours = [ACCENT if name == method else MUTED for name in board["method"]]
        title = f"With {board['labels'].max():,} labelled subjects"
        figure = forest_figure(board, board["method"], "kappa", colours, title, _KAPPA)
        yield "leaderboard", figure, "Every method had the same labels and test subjects."
    if found.competitors["budget"].nunique() > 1:
        caption = f"The band is {method}'s 95% interval."
        yield "label_curve", _label_curve(found.competitors, method), caption
    if len(parts := found.ablations):
        parts = parts[parts["labels"].isin(parts["labels"].quantile([0, 0.5, 1], "nearest"))]
        names = parts["method"].str.removeprefix("no_") + parts["labels"].map(
            ", {:,} labels".format
        )
        clear = (parts["kappa_lead_low"] > 0) | (parts["kappa_lead_high"] < 0)
        colours = [ACCENT if is_clear else MUTED for is_clear in clear]
        label = "Kappa added, with 95% interval"
        figure = forest_figure(parts, names, "kappa_lead", colours, "Each part of matchad", label)
        yield "ablation", figure, "matchad's kappa, less its kappa without the part."
    if len(found.swept):
        caption = "A setting that is chosen here makes its own score optimistic."
        yield "sensitivity", _sensitivity(found.swept), caption
    for name, table, names in (
        ("features", found.by_features, found.by_features["features"]),
        ("subgroups", found.subgroups, found.subgroup_names),
    ):
        if len(table):
            figure = forest_figure(table, names, "kappa", ACCENT, f"{method}, by {name}", _KAPPA)
            yield name, figure, "At the largest budget."
    if len(counts := found.at_top(found.confusion)):
        stages = [str(name) for name in counts["label"].unique()]
        matrix = counts["n"].to_numpy().reshape(len(stages), -1).tolist()
        caption = "At the largest budget, over all draws."
        yield "confusion", confusion_figure(matrix, stages, method), caption


@styled
def _label_curve(scores: pd.DataFrame, method: str) -> Figure:
    """``method`` with its interval, the best of the rest by name, and the others in grey."""
    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    axes = figure.subplots()
    ranking = scores.groupby("method")["kappa"].mean().sort_values(ascending=False).index
    named = list(dict.fromkeys([method, *ranking[:_CURVES], "paper"]))
    colours = cycle(colormaps["Dark2"](range(8)))
    lines = {}
    for name in sorted(ranking, key=lambda name: name != method):
        rows = scores[scores["method"] == name]
        curve = rows["labels"], rows["kappa"]
        if name == method:
            axes.fill_between(
                curve[0], rows["kappa_low"], rows["kappa_high"], color=ACCENT, alpha=0.12
            )
            (lines[name],) = axes.plot(*curve, "o-", color=ACCENT, linewidth=2.5, zorder=4)
        elif name in named:
            (lines[name],) = axes.plot(*curve, ".-", color=next(colours), linewidth=1.2, zorder=3)
        else:
            (lines["others"],) = axes.plot(*curve, color="#cfd4d9", linewidth=0.8)
    order = sorted(lines, key=lambda name: name == "others")
    figure.legend([lines[name] for name in order], order, loc="outside right upper")
    _label_axis(axes)
    axes.set(ylabel="Kappa on test subjects", title="Kappa by the number of labels")
    return figure


def _label_axis(axes: Axes) -> None:
    axes.set(xscale="log", xlabel="Labelled subjects")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid()


@styled
def _sensitivity(scores: pd.DataFrame) -> Figure:
    """A panel for each setting, with a line for each budget."""
    sweeps = scores.groupby(["method", "setting"], sort=False)
    columns = min(2, len(sweeps))
    n_rows = -(-len(sweeps) // columns)
    figure = Figure(figsize=(7.2, max(3.6, 2.8 * n_rows)), layout="constrained")
    shades = colormaps["viridis"].resampled(scores["budget"].nunique() + 1)
    colours = {name: shades(i) for i, name in enumerate(scores["budget"].unique())}
    lines = {}
    for place, ((method, setting), sweep) in enumerate(sweeps):
        axes = figure.add_subplot(n_rows, columns, place + 1, sharey=next(iter(figure.axes), None))
        for budget, rows in sweep.groupby("budget", sort=False):
            (lines[budget],) = axes.plot(rows["value"], rows["kappa"], ".-", color=colours[budget])
        axes.set(xlabel=setting, ylabel="Kappa", title=method)
        axes.grid(axis="y")
    figure.legend(
        list(lines.values()), list(map(str, lines)), loc="outside right upper", title="Labels"
    )
    return figure
