"""task=widths"""

from convsmith.config.compose import Job
from convsmith.core.figures import figure, series
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError
from convsmith.models.configs import Growth, PyramidNetConfig
from convsmith.models.pyramidnet import WHITENED_CHANNELS, layout, unit_widths
from convsmith.runs.folder import task_outputs


def run(job: Job, _: object) -> None:
    spec = job.config.with_num_classes().network
    model = spec.model
    if not isinstance(model, PyramidNetConfig):
        raise UserError(f"task=widths compares the growth rules of a PyramidNet, and {model.name} is none.")
    fast = model.kind == "pyramidnet_fast"
    stem = WHITENED_CHANNELS if fast else 16 if spec.small else 64
    _, counts = layout(model.depth, model.unit, spec.small or fast)
    last = unit_widths(model.growth, model.alpha or 0, stem, counts)[-1][-1]
    alphas: dict[Growth, float] = {"stagewise": 0, "additive": last - stem, "multiplicative": last / stem}
    alphas[model.growth] = model.alpha or 0
    widths = {
        rule: [model.scaled(w) for stage in unit_widths(rule, alpha, stem, counts) for w in stage]
        for rule, alpha in alphas.items()
    }
    units = range(1, sum(counts) + 1)
    with task_outputs(job.config.run_dir, "widths", ("widths", widths), ["widths.csv", "widths.p[nd][gf]"]) as folder:
        rows = [{"unit": unit, **{rule: found[unit - 1] for rule, found in widths.items()}} for unit in units]
        write_csv(folder / "widths.csv", rows)
        with figure(folder / "widths.png", 5, 3.2) as canvas:
            axes = canvas.subplots()
            for number, (rule, found) in enumerate(widths.items()):
                label = rule if rule == "stagewise" else f"{rule}, α {alphas[rule]:.3g}"
                style = ("--", "-", "-.")[number]  # which tells them apart in grey too
                axes.step(units, found, where="mid", color=series(number)["color"], linestyle=style, label=label)
            axes.set(xlabel=f"Residual unit (depth {model.depth})", ylabel="Width", ylim=(0, None))
            axes.locator_params("x", integer=True)
            axes.legend()
