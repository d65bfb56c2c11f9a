"""The files of a report or a verdict: report.md, the table as CSV and LaTeX, and the figures."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from convsmith.core.files import write_csv, write_file
from convsmith.reports.grid import draw_grid, grid_table
from convsmith.reports.groups import Group
from convsmith.reports.plots import draw_error_against, draw_error_against_fraction, draw_mean_curves, draw_seeds
from convsmith.reports.tables import for_reading, latex, markdown, markdown_text, numbers

TABLE = "report.csv"
_FIGURES: dict[str, Callable[[Path, Sequence[Group]], bool]] = {
    "seeds": draw_seeds,
    "grid": draw_grid,
    "error_against_fraction": draw_error_against_fraction,
    "curves": draw_mean_curves,
    "error_against_parameters": partial(draw_error_against, "parameters"),
    "error_against_flops": partial(draw_error_against, "flops"),
}
FILES = "report.md", TABLE, "report.tex", *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf"))


def write_page(folder: Path, title: str, paragraphs: Sequence[str], groups: Sequence[Group]) -> list[Path]:
    """`paragraphs` are plain text, and stand above the table. Returns the figures that these rows have."""
    figures = [folder / f"{name}.png" for name, draw in _FIGURES.items() if draw(folder / f"{name}.png", groups)]
    scores = sorted({name for group in groups for result in group.results for name in result.higher_is_better})
    readable = for_reading(groups)
    page = [
        f"# {markdown_text(title)}",
        *map(markdown_text, paragraphs),
        *([markdown_text(f"Higher is better in {', '.join(scores)}.")] if scores else []),
        *(markdown(table).rstrip() for table in (readable, grid_table(groups)) if table),
        *(f"![{path.stem.replace('_', ' ')}]({path.name})" for path in figures),
    ]
    write_file(folder / "report.md", "\n\n".join(page) + "\n")
    write_file(folder / "report.tex", latex(readable))
    write_csv(folder / TABLE, numbers(groups))
    return figures
