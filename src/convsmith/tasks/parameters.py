"""task=parameters"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps

from convsmith.analysis.complexity import parameters_by_layer
from convsmith.config.compose import Job, compose
from convsmith.config.request import Request
from convsmith.core.figures import figure
from convsmith.core.files import write_csv
from convsmith.core.messages import show_table
from convsmith.core.schema import Name, OneOrMore, Schema
from convsmith.runs.folder import task_outputs

_UNLESS_TYPED = ("data=imagenet", "conv=steerable", "head=dense_bow_max")


class Options(Schema):
    models: OneOrMore[Name]


def run(job: Job, options: Options) -> None:
    rows: list[dict[str, Any]] = []
    for model in [job.config.model.name] if job.request.has("model") else options.models:
        after = Request(_UNLESS_TYPED, job.request.config_dirs).then(f"model={model}").then(*job.request.overrides)
        for state, request in (("before", after.without("conv", "conv.", "head", "head.")), ("after", after)):
            layers = parameters_by_layer(compose(request).config.with_num_classes().network)
            rows.append({"model": model, "state": state, "total": sum(layers.values()), **layers})
    show_table(rows)
    files = ["parameters.csv", "parameters.p[nd][gf]"]
    with task_outputs(job.config.run_dir, "parameters", ("parameters", rows), files) as folder:
        write_csv(folder / "parameters.csv", rows)
        _draw(folder / "parameters.png", rows)


def _draw(path: Path, rows: list[dict[str, Any]]) -> None:
    layers = list(dict.fromkeys(key for row in rows for key in row))[3:]  # after model, state and total
    backbone = [layer for layer in layers if not layer.startswith("head")]
    head = [layer for layer in layers if layer.startswith("head")]
    colors = [
        *colormaps["Blues"](np.linspace(0.3, 1, len(backbone))),
        *colormaps["Oranges"](np.linspace(0.3, 0.9, len(head))),
    ]
    places = np.arange(len(rows)) + np.arange(len(rows)) // 2 * 0.6
    with figure(path, 7, 1.4 + 0.3 * len(rows)) as canvas:
        axes, ends = canvas.subplots(), np.zeros(len(rows))
        for layer, color in zip(backbone + head, colors, strict=True):
            millions = np.array([row.get(layer, 0) for row in rows]) / 1e6
            bars = axes.barh(places, millions, left=ends, color=color, label=layer)
            ends += millions
        axes.bar_label(bars, [f"{end:.3g}" for end in ends], padding=3, fontsize=8)
        axes.set_yticks(places, [f"{row['model']}, {row['state']}" for row in rows])
        axes.set(xlabel="Parameters (millions)", xlim=(0, 1.08 * ends.max()))
        axes.invert_yaxis()
        axes.grid(False, axis="y")
        canvas.legend(loc="outside lower center", ncols=4)
