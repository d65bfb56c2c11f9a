"""A report's table, as CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Sequence
from typing import Any

from convsmith.core.intervals import half_width
from convsmith.core.messages import duration
from convsmith.core.registry import ERRORS_OF_CHANGED_IMAGES
from convsmith.reports.groups import Estimate, Group

_OUR_COLUMNS = {"top1_error": "top1", "top5_error": "top5", "mean_class_error": "mean_class", "loss": "loss"}
_METRIC_NAMES = {"top1_error": "top-1 {} error", "mean_class_error": "mean class {} error", "loss": "{} loss"}
CORRUPTED = "Error (%) by corruption"  # heads the rows' names in that table
TEXT_COLUMNS = CORRUPTED, "Row", "Tuned", "Verdict", "Remarks", "Metric", "Measured", "Class", "State", "Folder"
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


def is_in_percent(metric: str) -> bool:
    return metric in (*_OUR_COLUMNS, *ERRORS_OF_CHANGED_IMAGES, "ece") and metric != "loss"


def metric_name(metric: str, split: str) -> str:
    """As it stands in a sentence."""
    return _METRIC_NAMES[metric].format(split) if metric in _METRIC_NAMES else f"{split} {metric}"


def metric_label(metric: str, split: str) -> str:
    """As it stands on an axis."""
    name = metric_name(metric, split)
    return name[0].upper() + name[1:] + (" (%)" if is_in_percent(metric) else "")


def metric_style(metric: str) -> str:
    return ".2f" if is_in_percent(metric) else {"loss": ".4f", "latency_ms": ".3f"}.get(metric, ".4g")


def spread(mean: float | None, deviation: float | None, style: str = ".2f") -> str:
    return " ± ".join(format(round(value, 10), style) for value in (mean, deviation) if value is not None)


def signed(value: float | None, style: str = ".2f") -> str:
    return "" if value is None else format(value, f"+{style}").replace("-", "−")


def numbers(groups: Sequence[Group]) -> list[dict[str, Any]]:
    """The rows of report.csv, at full precision."""
    further = further_metrics(groups)
    return [_numbers(group, further) for group in groups]


def further_metrics(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.further_metrics))


def _numbers(group: Group, further: Sequence[str]) -> dict[str, Any]:
    """There is no difference from a published error where the runs are not comparable."""
    columns = _OUR_COLUMNS | {name: name for name in further}
    top1, published, comparison = group.estimate("top1_error"), group.published, group.comparison
    seconds = Estimate.of([result.seconds for result in group.results if result.seconds])
    difference = comparison and comparison.difference
    row: dict[str, Any] = {
        "row": group.name,
        "parameters": group.results[0].parameters if group.results else None,
        "n": len(group.results),
    }
    estimates = {column: group.estimate(metric) for metric, column in columns.items()} | {"val_top1": group.validation}
    for column, estimate in estimates.items():
        row |= {f"{column}_mean": estimate and estimate.mean, f"{column}_deviation": estimate and estimate.deviation}
    return row | {
        "published_top1": published and published.top1_error,
        "published_deviation": published and published.deviation,
        "published_top5": published and published.top5_error,
        "difference": top1.mean - published.top1_error if top1 and published and group.comparable else None,
        "comparable": group.comparable if group.results else None,
        "remarks": group.remarks,
        "flops": group.results[0].flops if group.results and group.size is None else None,
        "seconds": seconds and seconds.mean,
        "baseline": comparison and comparison.baseline,
        "baseline_difference": difference and difference.value,
        "baseline_low": difference and difference.low,
        "baseline_high": difference and difference.high,
        "verdict": comparison and comparison.verdict,
        "settings": group.settings,
        **({"tuned": group.tuned} if group.tuned else {}),
        **{f"{name}_{key}": value for name in further for key, value in intervals(group, name).items()},
    }


def intervals(group: Group, metric: str) -> dict[str, float | None]:
    """For one of `metrics=`: the 95% interval of the row's mean, and its difference from the baseline with its own."""
    estimate = group.estimate(metric)
    width = half_width(group.values(metric)) if estimate else None
    difference = group.comparison.further.get(metric) if group.comparison else None
    return {
        "low": estimate.mean - width if estimate and width is not None else None,
        "high": estimate.mean + width if estimate and width is not None else None,
        "baseline_difference": difference.value if difference else None,
        "baseline_low": difference.low if difference else None,
        "baseline_high": difference.high if difference else None,
    }


def with_interval(difference: float | None, low: float | None, high: float | None, style: str) -> str:
    return signed(difference, style) + ("" if low is None else f" ({signed(low, style)} to {signed(high, style)})")


def for_reading(groups: Sequence[Group]) -> list[dict[str, str]]:
    """The rows as text, without the columns that say nothing."""
    style, further = metric_style(groups[0].metric), further_metrics(groups)
    against = "Against baseline" if groups[0].metric == "top1_error" else f"Against baseline in {groups[0].metric}"
    rows = [
        {
            "Row": row["row"],
            "Parameters": f"{row['parameters']:,}" if row["parameters"] else "",
            "MFLOPs": f"{row['flops'] / 1e6:,.1f}" if row["flops"] else "",
            "Time": duration(row["seconds"]) if row["seconds"] else "",
            "Tuned": row.get("tuned", ""),
            "n": str(row["n"]),
            "Validation error (%)": spread(row["val_top1_mean"], row["val_top1_deviation"]),
            "Top-1 error (%)": spread(row["top1_mean"], row["top1_deviation"]),
            "Loss": spread(row["loss_mean"], row["loss_deviation"], ".4f"),
            against: with_interval(row["baseline_difference"], row["baseline_low"], row["baseline_high"], style),
            "Verdict": row["verdict"] or "",
            "Published": spread(row["published_top1"], row["published_deviation"]),
            "Difference": signed(row["difference"]),
            "Mean class error (%)": spread(row["mean_class_mean"], row["mean_class_deviation"]),
            "Top-5 error (%)": spread(row["top5_mean"], row["top5_deviation"]),
            "Published top-5": spread(row["published_top5"], None),
            **{name: spread(row[f"{name}_mean"], row[f"{name}_deviation"], metric_style(name)) for name in further},
            "Remarks": row["remarks"],
        }
        for row in numbers(groups)
    ]
    kept = [key for key in rows[0] if key == "Top-1 error (%)" or any(row[key] for row in rows)]
    if all(row["Mean class error (%)"] in ("", row["Top-1 error (%)"]) for row in rows):  # as with even classes
        kept = [key for key in kept if key != "Mean class error (%)"]
    return [{key: row[key] for key in kept} for row in rows]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!@]|:(?=//)|(?<=www)\.)", r"\\\1", " ".join(text.split()))


def markdown(rows: Sequence[dict[str, str]]) -> str:
    rule = [":--" if key in TEXT_COLUMNS else "--:" for key in rows[0]]
    lines = [list(map(markdown_text, rows[0])), rule, *([markdown_text(cell) for cell in row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Sequence[dict[str, str]]) -> str:
    """A tabular for the booktabs package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join("".join(_LATEX.get(char, char) for char in " ".join(cell.split())) for cell in cells) + r" \\"

    columns = "".join({"Row": "l", "Verdict": "p{3cm}", "Remarks": "p{4cm}"}.get(key, "r") for key in rows[0])
    body = [line(list(row.values())) for row in rows]
    parts = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(list(rows[0])), r"\midrule", *body, r"\bottomrule"
    return "\n".join([*parts, r"\end{tabular}", ""])
