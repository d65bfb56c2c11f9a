"""A report's table, as CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Sequence
from typing import Any

from convsmith.core.console import duration
from convsmith.reports.groups import Group

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after a row's \\ these would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "…": r"\ldots{}",
    "α": r"$\alpha$",
    "σ": r"$\sigma$",
}


def numbers(group: Group) -> dict[str, Any]:
    """A row at full precision. There is no difference where the runs are not comparable."""
    top1, top5, published = group.estimate("top1_error"), group.estimate("top5_error"), group.published
    comparison, validation = group.comparison, group.validation
    by_class = group.mean_class_error
    difference = comparison and comparison.difference
    return {
        "row": group.name,
        "parameters": group.results[0].parameters if group.results else None,
        "n": len(group.results),
        "top1_mean": top1 and top1.mean,
        "top1_deviation": top1 and top1.deviation,
        "top5_mean": top5 and top5.mean,
        "top5_deviation": top5 and top5.deviation,
        "published_top1": published and published.top1_error,
        "published_deviation": published and published.deviation,
        "published_top5": published and published.top5_error,
        "difference": top1.mean - published.top1_error if top1 and published and group.comparable else None,
        "comparable": group.comparable if group.results else None,
        "remarks": group.remarks,
        "flops": group.results[0].flops if group.results and group.size is None else None,
        "seconds": group.seconds and group.seconds.mean,
        "val_top1_mean": validation and validation.mean,
        "val_top1_deviation": validation and validation.deviation,
        "baseline": comparison and comparison.baseline,
        "baseline_difference": difference and difference.value,
        "baseline_low": difference and difference.low,
        "baseline_high": difference and difference.high,
        "verdict": comparison and comparison.verdict,
        "settings": group.settings,
        "mean_class_mean": by_class and by_class.mean,
        "mean_class_deviation": by_class and by_class.deviation,
    }


def for_reading(groups: Sequence[Group]) -> list[dict[str, str]]:
    def spread(mean: float | None, deviation: float | None) -> str:
        return "" if mean is None else f"{mean:.2f}" + ("" if deviation is None else f" ± {deviation:.2f}")

    def signed(value: float | None) -> str:
        return "" if value is None else f"{value:+.2f}".replace("-", "−")

    def against_baseline(row: dict[str, Any]) -> str:
        bounds = (
            "" if row["baseline_low"] is None else f" ({signed(row['baseline_low'])} to {signed(row['baseline_high'])})"
        )
        return signed(row["baseline_difference"]) + bounds

    rows = [
        {
            "Row": row["row"],
            "Parameters": f"{row['parameters']:,}" if row["parameters"] else "",
            "MFLOPs": f"{row['flops'] / 1e6:,.1f}" if row["flops"] else "",
            "Time": duration(row["seconds"]) if row["seconds"] else "",
            "n": str(row["n"]),
            "Validation error (%)": spread(row["val_top1_mean"], row["val_top1_deviation"]),
            "Top-1 error (%)": spread(row["top1_mean"], row["top1_deviation"]),
            "Against baseline": against_baseline(row),
            "Verdict": row["verdict"] or "",
            "Published": spread(row["published_top1"], row["published_deviation"]),
            "Difference": signed(row["difference"]),
            "Mean class error (%)": spread(row["mean_class_mean"], row["mean_class_deviation"]),
            "Top-5 error (%)": spread(row["top5_mean"], row["top5_deviation"]),
            "Published top-5": spread(row["published_top5"], None),
            "Remarks": row["remarks"],
        }
        for row in map(numbers, groups)
    ]
    kept = [key for key in rows[0] if key == "Top-1 error (%)" or any(row[key] for row in rows)]
    if all(row["Mean class error (%)"] in ("", row["Top-1 error (%)"]) for row in rows):  # as with even classes
        kept = [key for key in kept if key != "Mean class error (%)"]
    return [{key: row[key] for key in kept} for row in rows]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!@]|:(?=//)|(?<=www)\.)", r"\\\1", " ".join(text.split()))


def markdown(rows: Sequence[dict[str, str]]) -> str:
    rule = [":--" if key in ("Row", "Verdict", "Remarks") else "--:" for key in rows[0]]
    lines = [list(rows[0]), rule, *([markdown_text(cell) for cell in row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Sequence[dict[str, str]]) -> str:
    """A tabular for the booktabs package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join("".join(_LATEX.get(char, char) for char in " ".join(cell.split())) for cell in cells) + r" \\"

    columns = "".join({"Row": "l", "Verdict": "p{3cm}", "Remarks": "p{4cm}"}.get(key, "r") for key in rows[0])
    body = [line(list(row.values())) for row in rows]
    parts = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(list(rows[0])), r"\midrule", *body, r"\bottomrule"
    return "\n".join([*parts, r"\end{tabular}", ""])
