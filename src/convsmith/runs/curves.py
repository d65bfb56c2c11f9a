"""curves.png."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from convsmith.core.figures import figure, log_if_wide


def draw_curves(path: Path, title: str, rows: Sequence[Mapping[str, float]]) -> None:
    epochs = [row["epoch"] for row in rows]
    marker = "o" if len(rows) <= 30 else ""
    with figure(path, 10, 3.2, pdf=False) as canvas:
        canvas.suptitle(title)
        loss, error, rate = canvas.subplots(1, 3)
        for axes, metric in ((loss, "loss"), (error, "top1_error")):
            for part, name in (("train", "training"), ("test", "test"), ("val", "validation")):
                if f"{part}_{metric}" in rows[0]:
                    axes.plot(epochs, [row[f"{part}_{metric}"] for row in rows], marker=marker, label=name)
        rate.plot(epochs, [row["lr"] for row in rows], marker=marker, color="black")
        log_if_wide(loss, "y")
        for axes, label in ((loss, "Loss"), (error, "Top-1 error (%)"), (rate, "Learning rate at the epoch's end")):
            axes.set(xlabel="Epoch", ylabel=label)
            axes.locator_params("x", integer=True, min_n_ticks=1)
        error.set_ylim(bottom=0)
        rate.set_ylim(bottom=0)
        loss.legend()
