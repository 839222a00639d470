"""What all figures share: their look, and their files."""

import warnings
from io import BytesIO

from matplotlib import rc_context
from matplotlib.figure import Figure

ACCENT, MUTED, CONTRAST = "#1565a8", "#7a828a", "#c5531a"

styled = rc_context(
    {
        "text.parse_math": False,  # a name may hold dollar signs
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": "medium",
        "axes.axisbelow": True,
        "grid.color": "#e4e7ea",
        "legend.frameon": False,
        "pdf.fonttype": 42,
        "svg.fonttype": "none",
        "svg.hashsalt": "matchad",
    }
)


@styled
def render(figure: Figure, kind: str) -> bytes:
    """The figure as ``svg``, ``pdf`` or ``png``."""
    file = BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(file, format=kind, dpi=200)
    figure.set_layout_engine("none")  # the next format takes the same layout
    return file.getvalue()


def clipped(name: str, most: int = 44) -> str:
    """A name short enough to leave room for the plot."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-most // 2 + 1 :]}"
