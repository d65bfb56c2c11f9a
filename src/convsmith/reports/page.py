"""The files of a report or a verdict: report.html, report.md, the table as CSV and LaTeX, and the figures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from convsmith.core.files import write_csv, write_file
from convsmith.reports.further import corruption_table, draw_metric, interval_table
from convsmith.reports.grid import draw_grid, grid_table
from convsmith.reports.groups import Group
from convsmith.reports.plots import draw_error_against, draw_error_against_fraction, draw_mean_curves, draw_seeds
from convsmith.reports.tables import for_reading, latex, markdown, markdown_text, numbers
from convsmith.reports.web_page import Preface, web_page

TABLE, HTML = "report.csv", "report.html"
_FIGURES: dict[str, Callable[[Path, Sequence[Group]], bool]] = {
    "seeds": draw_seeds,
    "grid": draw_grid,
    "error_against_fraction": draw_error_against_fraction,
    "curves": draw_mean_curves,
    "error_against_parameters": partial(draw_error_against, "parameters"),
    "error_against_flops": partial(draw_error_against, "flops"),
    "reliability": partial(draw_metric, "ece"),
    "rotations": partial(draw_metric, "rotation_error"),
}
FILES = HTML, "report.md", TABLE, "report.tex", *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf"))


def write_page(folder: Path, preface: Preface, groups: Sequence[Group], photographs: bool) -> list[Path]:
    """Returns the figures that these rows have. Only with `photographs` does report.html show the user's images."""
    figures = [folder / f"{name}.png" for name, draw in _FIGURES.items() if draw(folder / f"{name}.png", groups)]
    scores = sorted({name for group in groups for result in group.results for name in result.higher_is_better})
    if scores:
        preface = replace(preface, notes=[*preface.notes, f"Higher is better in {', '.join(scores)}."])
    readable = for_reading(groups)
    tables = readable, grid_table(groups), interval_table(groups), corruption_table(groups)
    page = [
        f"# {markdown_text(preface.title)}",
        *(markdown_text(sentence) for _, sentence in preface.verdicts),
        *map(markdown_text, preface.notes),
        *(markdown(table).rstrip() for table in tables if table),
        *(f"![{path.stem.replace('_', ' ')}]({path.name})" for path in figures),
    ]
    write_file(folder / "report.md", "\n\n".join(page) + "\n")
    write_file(folder / "report.tex", latex(readable))
    write_csv(folder / TABLE, numbers(groups))
    write_file(folder / HTML, web_page(preface, groups, photographs))
    return figures
