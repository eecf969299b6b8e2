"""Sets the look of all plots, and saves them."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

from stepbench.records import write_whole

# Okabe and Ito's colours, then Paul Tol's: both stay apart for colour-blind readers.
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"),
    *("#332288", "#882255", "#999933", "#44aa99", "#000000"),
]
GREY = "#999999"
MAX_BARS = 20
_WIDTH = 4.6
"""A plot's width in inches, as all lengths here. At a phone's width its text is still 11 pixels high."""
_LINE = 0.18


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def save(self, folder: Path, prefix: str) -> str:
        """Writes an SVG and a PNG file, and gives the SVG's name."""
        box = whole_box(self.figure)
        for suffix, options in (("png", {"dpi": 130}), ("svg", {"metadata": {"Date": None}})):
            self.figure.savefig(image := io.BytesIO(), format=suffix, bbox_inches=box, **options)
            write_whole(folder / f"{prefix}-{self.name}.{suffix}", image.getvalue())
        return f"{prefix}-{self.name}.svg"


def whole_box(figure: Figure) -> Bbox:
    """Gives the area to save: the figure, and any label that reaches beyond its fixed margins."""
    return Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(0.05)])


class Canvas:
    """Stacks panels above a legend. Its fixed margins take half the time of a layout engine."""

    bar = 1.0

    def __init__(
        self, height: float, labels: Sequence[str] = (), panels: int = 1, columns: int = 1, left: float = 0.8
    ) -> None:
        self._labels, self._columns = [wrapped(label, 44 // columns) for label in labels], columns
        lines = sum(label.count("\n") + 1.3 for label in self._labels)
        below = 0.55 + _LINE * (lines / columns + columns - 1) * bool(labels) + 0.1 * bool(labels)
        whole = height + below + 0.2
        self.figure = Figure((_WIDTH, whole))
        each = (height - 0.15 * (panels - 1)) / panels
        self.panels = [
            self.figure.add_axes(
                (
                    left / _WIDTH,
                    (below + place * (each + 0.15)) / whole,
                    1 - (left + 0.2) / _WIDTH,
                    each / whole,
                )
            )
            for place in reversed(range(panels))
        ]
        self.axes = self.panels[0]

    @classmethod
    def of_bars(
        cls, rows: list[str], labels: Sequence[str] = (), columns: int = 1, thickness: float = 0.2
    ) -> "Canvas":
        """Makes a canvas whose row n has its label above a bar that is centred on n and is `bar` high."""
        texts = [wrapped(label, 48) for label in rows]
        pitch = thickness + 0.12 + _LINE * max(text.count("\n") + 1 for text in texts)
        sheet = cls(len(rows) * pitch, labels, columns=columns, left=0.15)
        sheet.bar, axes = thickness / pitch, sheet.axes
        axes.set(yticks=[], ylim=(len(rows) - 1 + 0.8 * sheet.bar, 0.8 * sheet.bar - 1))
        for place, text in enumerate(texts):
            axes.text(0.01, place - 0.55 * sheet.bar, text, va="bottom", transform=axes.get_yaxis_transform())
        axes.locator_params(axis="x", nbins=5)
        return sheet

    def legend(self, marks: Sequence[Artist]) -> None:
        self.figure.legend(
            marks, self._labels, loc="lower left", ncols=self._columns, labelspacing=0.3, borderpad=0.1
        )


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                # Users' labels stay text: `$x$` is no formula, and the browser supplies missing glyphs.
                "text.parse_math": False,
                "svg.fonttype": "none",
                "svg.hashsalt": "stepbench",
                "font.size": 10.5,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.axisbelow": True,
                "axes.titley": 1,
                "grid.color": "#e5e5e5",
                "legend.frameon": False,
            }
        )
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def logarithmic_if_wide(axes: Axes) -> None:
    """Gives the vertical axis a logarithmic scale where its values span a wide range, as a loss's may."""
    if axes.dataLim.ymax > 20 * axes.dataLim.ymin > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def wrapped(label: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in label)
    return textwrap.fill(printable, width, max_lines=3, placeholder="…")


def omitted(everything: Sequence[object], shown: Sequence[object]) -> str:
    return f" The first {len(shown)} of {len(everything)} points." if len(shown) < len(everything) else ""
