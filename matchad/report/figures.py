"""Figures of a run. They draw counts and landmarks, never a point per subject."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from matchad.report.style import styled


@styled
def confusion_figure(counts: Sequence[Sequence[int]], names: Sequence[str], title: str) -> Figure:
    """Counts, shaded by their share of the row."""
    table = np.array(counts)
    shares = table / table.sum(axis=1, keepdims=True).clip(1)
    side = 3.2 + 0.45 * len(names)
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
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(names)))
    dots = [
        axes.scatter(x[stage == i], y[stage == i], s=22, color=c) for i, c in enumerate(colours)
    ]
    figure.legend(dots, names, loc="outside right upper", frameon=False)
    axes.set(xlabel="First principal axis", ylabel="Second principal axis")
    axes.set_title("Landmarks, each a mean of five or more subjects")
    return figure
