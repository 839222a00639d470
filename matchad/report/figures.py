"""Figures of a run. They draw counts and landmarks, never a point per subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from matchad.report.style import ACCENT, MUTED, clipped, styled


@styled
def confusion_figure(counts: Sequence[Sequence[int]], names: Sequence[str], title: str) -> Figure:
    """Counts, shaded by their share of the row."""
    table = np.array(counts)
    shares = table / table.sum(axis=1, keepdims=True).clip(1)
    side = 2.6 + 0.45 * len(names)
    names = [clipped(name, 24) for name in names]
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(table):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="Label", title=title)
    return figure


@styled
def landmark_figure(embedding: np.ndarray, stage: np.ndarray, names: Sequence[str]) -> Figure:
    """Landmarks on their first two principal axes, coloured by stage."""
    left, lengths, _ = np.linalg.svd(embedding - embedding.mean(axis=0), full_matrices=False)
    x, y = np.pad(left * lengths, ((0, 0), (0, 1))).T[:2]
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    colours = stage_colours(len(names))
    dots = [
        axes.scatter(x[stage == i], y[stage == i], s=22, color=c) for i, c in enumerate(colours)
    ]
    figure.legend(dots, [clipped(name, 24) for name in names], loc="outside right upper")
    axes.set(xlabel="First principal axis", ylabel="Second principal axis")
    axes.set_title("Landmarks, each a mean of five or more subjects")
    return figure


@styled
def calibration_figure(bins: pd.DataFrame, names: Sequence[str]) -> Figure:
    """For each stage, how often it was right against how probable it was."""
    figure = Figure(figsize=(5.6, 4.0), layout="constrained")
    axes = figure.subplots()
    lines = {}
    axes.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=1)
    for name, colour in zip(names, stage_colours(len(names)), strict=True):
        if len(of_stage := bins[bins["stage"] == name]):
            (lines[name],) = axes.plot(
                of_stage["probability"], of_stage["observed"], "o-", color=colour, ms=4
            )
    labels = [clipped(name, 24) for name in lines]
    figure.legend(list(lines.values()), labels, loc="outside right upper")
    axes.set(xlabel="Mean probability of the stage", ylabel="Share with that label")
    axes.grid()
    return figure


@styled
def risk_figure(forecast: Sequence[float], observed: Sequence[float]) -> Figure:
    """For each group, the share that got worse against the share that was forecast to."""
    figure = Figure(figsize=(4.2, 4.0), layout="constrained")
    axes = figure.subplots()
    top = min(1, 1.15 * max(*forecast, *observed, 0.05))
    axes.plot([0, top], [0, top], "--", color=MUTED, linewidth=1)
    axes.plot(forecast, observed, "o-", color=ACCENT, ms=5)
    axes.set(xlabel="Forecast probability of being worse", ylabel="Share that was worse")
    axes.grid()
    return figure


@styled
def forest_figure(
    table: pd.DataFrame,
    names: pd.Series,
    score: str,
    colours: str | Sequence[str],
    title: str,
    label: str,
) -> Figure:
    """A row for each estimate in the column ``score``, with its interval."""
    figure = Figure(figsize=(6.4, 1.1 + 0.24 * len(table)), layout="constrained")
    axes = figure.subplots()
    places = range(len(table))
    axes.axvline(0, color="black", linewidth=0.6)
    axes.hlines(places, table[f"{score}_low"], table[f"{score}_high"], colors=colours)
    axes.scatter(table[score], places, color=colours, s=22, zorder=3)
    axes.set_yticks(places, [clipped(name) for name in names])
    axes.set(ylim=(len(table) - 0.4, -0.6), xlabel=label, title=title)
    axes.grid(axis="x")
    return figure


def stage_colours(stages: int) -> np.ndarray:
    """From dark for the mildest to light."""
    return np.asarray(colormaps["viridis"](np.linspace(0, 0.9, stages)))
