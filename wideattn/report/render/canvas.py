"""How every figure looks, and its two forms: PNG for the page and PDF for a paper."""

import io
import textwrap
from functools import cached_property
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from wideattn.report.render.document import Figure

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's "$" is a dollar
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
NARROW = 4.8
"""The width in inches of a first screen's figure, whose text a phone shows legibly."""
_TITLE_LETTERS = 87  # across a whole figure


class Drawing(matplotlib.figure.Figure):
    @cached_property
    def png(self) -> bytes:
        return self.saved("png", dpi=160)

    @matplotlib.rc_context(STYLE)
    def saved(self, form: str, **options: Any) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format=form, **options)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        """The image for a notebook, which would otherwise wait for pyplot to set up a backend."""
        return self.saved("png")


def canvas(
    rows: int, columns: int, height: float = 2.9, width: float = 8, **shared: Any
) -> tuple[Any, np.ndarray]:
    figure = Drawing((width, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def captioned(figure: Any, name: str, caption: str) -> Figure:
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
        grid = axes.get_gridspec()
        if grid and len(axes.get_title()) > (letters := _TITLE_LETTERS // grid.ncols):
            lines = (textwrap.fill(part, letters) for part in axes.get_title().split(", "))
            axes.set_title(",\n".join(lines), fontsize=8)
    if legend and figure.get_figwidth() == NARROW:
        figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=2)
    elif legend:
        figure.legend(legend.values(), legend.keys(), loc="outside right center")
    return Figure(name, figure, caption)


def plain_ticks(axes: Axes, narrow: bool = False) -> None:
    """Labels a logarithmic axis with plain numbers, and with fewer on a `narrow` panel."""
    low, high = axes.get_xlim()
    between = (1, 3) if narrow else (1, 2, 5)
    logarithmic = LogLocator(subs=(1,) if high > 100 * low else between)
    # Over a short range that one falls back to ticks so close that their labels collide.
    axes.xaxis.set_major_locator(logarithmic if high > 5 * low else MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
