"""What all figures share: their look, and their files."""

import warnings
from collections.abc import Sequence
from io import BytesIO

from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

ACCENT = "#1565a8"
MUTED = "#7a828a"
CONTRAST = "#c5531a"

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
def render(figures: Sequence[Figure]) -> tuple[list[bytes], bytes]:
    """Each figure as SVG, and all as the pages of one PDF, which embeds their font once."""
    drawings = []
    pdf = BytesIO()
    # The warnings are about letters that the font lacks.
    with warnings.catch_warnings(action="ignore"), PdfPages(pdf) as pages:
        for figure in figures:
            figure.savefig(svg := BytesIO(), format="svg", dpi=200)
            drawings.append(svg.getvalue())
            figure.set_layout_engine("none")  # the page takes the same layout
            pages.savefig(figure, dpi=200)
    return drawings, pdf.getvalue()


def clipped(name: str, most: int = 44) -> str:
    """A name short enough to leave room for the plot."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-most // 2 + 1 :]}"
