"""One look for every figure, fit for print."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from convsmith.core.files import atomic

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLE = Path(__file__).with_name("figures.mplstyle")


@contextmanager
def figure(path: Path, width: float, height: float, pdf: bool = True, layout: bool = True) -> Iterator[Figure]:
    """Draw inside the block. It is saved as the PNG `path`, and beside it as a PDF."""
    with mpl.rc_context({"axes.prop_cycle": f"cycler(color={list(_COLORS)})"}, _STYLE):
        canvas = Figure((width, height), layout="constrained" if layout else None)
        yield canvas
        _add_fallback_fonts(canvas)
        for suffix in ("png", "pdf") if pdf else ("png",):
            with atomic(path.with_suffix(f".{suffix}")) as file:
                canvas.savefig(file, format=suffix, dpi=200 if pdf else 120)


def _add_fallback_fonts(canvas: Figure) -> None:
    """Matplotlib's own font has no Chinese, among others. Text that it cannot show gets installed fonts that can."""
    own = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    for text in canvas.findobj(Text):
        unknown = {char for char in text.get_text() if char.isprintable() and not own.get_char_index(ord(char))}
        if unknown:
            text.set_fontfamily(["DejaVu Sans", *_families_for(unknown)])


def _families_for(characters: set[str]) -> list[str]:
    families = []
    for path, font in _installed_fonts():
        if covered := {char for char in characters if font.get_char_index(ord(char))}:
            if not any(entry.fname == path for entry in font_manager.fontManager.ttflist):
                font_manager.fontManager.addfont(path)  # its list is cached, and misses fonts installed since
            families.append(font.family_name)
            characters -= covered
    return families


@cache
def _installed_fonts() -> list[tuple[str, FT2Font]]:
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):
            if (font := FT2Font(path)).scalable:  # colour emoji fonts are not, and cannot be drawn
                fonts.append((path, font))
    return fonts


def short(name: str) -> str:
    """A class's or file's name, as a label can hold it."""
    text = " ".join(name.split()).encode(errors="replace").decode()
    return text if len(text) <= 22 else f"{text[:13]}…{text[-8:]}"


def series(number: int) -> dict[str, Any]:
    """The colour, line and marker of a figure's `number`-th series."""
    turn, color = divmod(number, len(_COLORS))
    return {"color": _COLORS[color], "linestyle": ("-", "--", ":", "-.")[turn % 4], "marker": "osD^v"[turn % 5]}


def log_if_wide(axes: Axes, which: str) -> None:
    """Make the x or y axis logarithmic, with plain numbers, if what has been plotted spans a factor of ten."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    if not high > 10 * low > 0:
        return
    axes.set(**{f"{which}scale": "log"})
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
