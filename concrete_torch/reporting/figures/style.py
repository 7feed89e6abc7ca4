"""The colours, fonts and layouts that all figures share."""

import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from concrete_torch.data.schema import Column

# The Okabe–Ito palette, which is distinguishable under the common kinds of colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
RED = "#D55E00"
GREY = "#666666"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, "#000000")
LINE_STYLES = ("-", "--", "-.", ":")
MARKERS = "osD^vPX"
PAGE_WIDTH = 9.0  # inches
MAX_SCATTER_POINTS = 3000

# Older releases of matplotlib load only the first face of a font collection, which for Noto is JP.
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "WenQuanYi Micro Hei",
)
_RC_PARAMS: Any = {
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "concrete_torch",
    "text.parse_math": False,  # a column may be named $x_1$
}
_TICK_STEPS = (1, 2, 2.5, 5, 10)


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the reports' matplotlib settings. Create and save figures inside this context.

    Yields:
        Nothing.
    """
    installed = {font.name for font in fontManager.ttflist}
    families = ["sans-serif", *(name for name in _CJK_FONTS if name in installed)]
    with mpl.rc_context(_RC_PARAMS | {"font.family": families}), warnings.catch_warnings():
        # SVG files store text as text, so a browser renders the glyphs that these fonts lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def find_missing_characters(figure: Figure, max_fonts: int | None = None) -> set[str]:
    """Return the characters of `figure` that none of the first `max_fonts` font families has."""
    characters = set("".join("".join(text.get_text().split()) for text in figure.findobj(Text)))
    for family in mpl.rcParams["font.family"][:max_fonts]:
        font = get_font(findfont(FontProperties(family=[family])))
        characters = {
            character for character in characters if not font.get_char_index(ord(character))
        }
    return characters


def create_panel_grid(
    count: int,
    max_columns: int = 4,
    height: float = 2.1,
    width: float = 3.4,
    right_margin: float = 0.15,
) -> tuple[Figure, list[Axes]]:
    """Create a grid of panels with fixed margins. An automatic layout would double drawing time.

    Args:
        count: The number of panels.
        max_columns: The maximum number of panels in a row.
        height: A panel's height, in inches.
        width: A panel's maximum width, in inches. It shrinks to fit `PAGE_WIDTH`.
        right_margin: The space to the right of the panels, in inches.

    Returns:
        The figure, and its panels in row-major order.
    """
    row_count = math.ceil(count / max_columns)
    column_count = math.ceil(count / row_count)
    left_margin, gap, bottom_margin, top_margin = 0.7, 0.62, 0.62, 0.3
    total_gap = gap * (column_count - 1)
    width = min(width, (PAGE_WIDTH - left_margin - 0.15 - total_gap) / column_count)
    row_height = height + bottom_margin + top_margin
    figure_width = left_margin + right_margin + column_count * width + total_gap
    figure_height = row_count * row_height
    figure = Figure((figure_width, figure_height))
    axes = []
    for index in range(count):
        row, column = divmod(index, column_count)
        x = left_margin + column * (width + gap)
        y = (row_count - 1 - row) * row_height + bottom_margin
        panel = figure.add_axes(
            (x / figure_width, y / figure_height, width / figure_width, height / figure_height)
        )
        panel.xaxis.set_major_locator(MaxNLocator(4 + (count == 1), steps=_TICK_STEPS))
        panel.yaxis.set_major_locator(MaxNLocator(5, steps=_TICK_STEPS))
        axes.append(panel)
    return figure, axes


def create_row_panels(
    labels: Sequence[str], column_count: int = 1, row_height: float = 0.27
) -> tuple[Figure, list[Axes]]:
    """Create side-by-side panels in which `labels[i]` is the row at `y = i`, from the top."""
    left_margin, bottom_margin, top_margin = 0.3 + 0.075 * max(map(len, labels)), 0.5, 0.35
    # Very long labels widen the figure, so that the panels keep a minimum width.
    width = max(min(PAGE_WIDTH, left_margin + 4.8 * column_count), left_margin + 3.0)
    height = bottom_margin + top_margin + row_height * max(2, len(labels))
    figure = Figure((width, height))
    layout = {
        "left": left_margin / width,
        "right": 1 - 0.2 / width,
        "bottom": bottom_margin / height,
        "top": 1 - top_margin / height,
        "wspace": 0.15,
    }
    axes = list(figure.subplots(1, column_count, squeeze=False, gridspec_kw=layout)[0])
    for panel in axes:
        panel.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
        panel.xaxis.set_major_locator(MaxNLocator(4 if column_count > 1 else 6, steps=_TICK_STEPS))
        panel.grid(axis="x", color="#e5e5e5")
    axes[0].set_yticks(range(len(labels)), labels)
    return figure, axes


def is_in_first_column(panel: Axes, axes: Sequence[Axes]) -> bool:
    """Return whether `panel` is in the leftmost column of the grid `axes`."""
    return panel.get_position().x0 == axes[0].get_position().x0


def shorten_name(name: str, max_length: int = 26) -> str:
    """Shorten a long name by removing its parenthesized parts, and then by truncating it."""
    if len(name) > max_length:
        name = re.sub(r"(?<=\S)\s*\([^)]*\)", "", name)
    return name if len(name) <= max_length else name[: max_length - 1] + "…"


def format_axis_label(column: Column, line_length: int = 24) -> str:
    """Wrap a column's name to two lines. Its unit takes a third line if it does not fit."""
    label = Column(shorten_name(column.name, 2 * line_length - 4), unit=column.unit).label
    return textwrap.fill(label, line_length)


def append_unit(quantity: str, unit: str | None) -> str:
    """Return "quantity (unit)", or `quantity` if there is no unit."""
    return f"{quantity} ({unit})" if unit else quantity
