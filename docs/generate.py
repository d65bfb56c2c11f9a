"""Writes keys.md, and the table of networks.md, from conf/ and the registered parts. Run it with `make docs`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from convsmith.analysis.complexity import totals
from convsmith.config.compose import compose
from convsmith.config.request import Request
from convsmith.core.files import HOME
from convsmith.core.registry import REGISTRY
from convsmith.reports.naming import as_typed

DOCS, CONF = Path(__file__).parent, HOME / "conf"
# For each group, the choices that have all its keys between them.
CHOICES = {
    "model": "pyramidnet pyramidnet_fast resnet wide_resnet densenet resnet50_a vgg16 timm",
    "conv": "steerable",
    "head": "bow_avg dct",
    "data": "cifar10 folder table",
    "recipe": "pyramidnet_cifar10",
    "optimizer": "adamw muon muon_normalized adam_relative",
    "loss": "distillation",
    "trainer": "default",
    "logger": "wandb mlflow",
}
NOT_TYPED = ("name", "kind", "recipes", "recipe", "edition", "begun_without")
LONGEST_VALUE = 32
Line = tuple[str, object, str]  # a key, its default, and what it means


def network_table() -> str:
    lines = [
        "| `model` | CIFAR-10 parameters | GFLOPs | ImageNet parameters | GFLOPs |",
        "|:--|--:|--:|--:|--:|",
    ]
    for model in sorted(set(Request().choices("model")) - {"timm", "torchvision"}):
        cells = [f"`{model}`"]
        for data in ("cifar10", "imagenet"):
            config = compose(Request((f"model={model}", f"data={data}"))).config
            size = totals(config.network, config.data.image_size)
            cells += [f"{size['parameters']:,}", f"{size['flops'] / 1e9:.2f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def comments_in(*files: Path) -> dict[str, str]:
    """What stands behind each top-level key."""
    return dict(pair for file in files for pair in re.findall(r"(?m)^(\w+):.*? # (.*)", file.read_text("utf-8")))


def block(lines: list[Line]) -> str:
    def typed(key: str, default: object) -> str:
        text = as_typed(default).removeprefix(f"{Path.cwd()}/")  # composing has made paths absolute
        return f"{key}={text if len(text) <= LONGEST_VALUE else '…'}"

    return "\n".join(
        ["```text", *(f"{typed(key, default):<34}  {meaning}".rstrip() for key, default, meaning in lines), "```"]
    )


def keys_in(file: Path, prefix: str, without: tuple[str, ...]) -> list[Line]:
    values, comments = yaml.safe_load(file.read_text("utf-8")), comments_in(file)
    return [(prefix + key, value, comments.get(key, "")) for key, value in values.items() if key not in without]


def group_sections(group: str) -> Iterator[str]:
    """Each key stands under the first choice that has it, and again where it means something else."""
    shared, shown = comments_in(*sorted((CONF / group).glob("_*.yaml"))), set()
    choices = CHOICES[group].split()
    for choice in choices:
        section = getattr(compose(Request(("task=summary", f"{group}={choice}"))).config, group)
        comments, lines = shared | comments_in(CONF / group / f"{choice}.yaml"), []
        for key, default in section.model_dump(mode="json").items():
            meaning = comments.get(key) or type(section).model_fields[key].description or ""
            is_repeated = (key, meaning) in shown or (not meaning and key in dict(shown))
            if key not in NOT_TYPED and (not is_repeated or key.startswith("default_")):
                lines.append((f"{group}.{key}", default, meaning))
                shown.add((key, meaning))
        yield (f"`{group}={choice}`\n\n" if len(choices) > 1 else "") + block(lines)


def registered_keys(group: str) -> list[Line]:
    """With the first sentence of each part's docstring."""
    lines = []
    for name, part in REGISTRY.choices(group).items():
        prefix = f"metric.{name}." if group == "metric" else f"{group}."
        meaning = (inspect.getdoc(part.factory) or "").partition("\n")[0]
        lines += [(prefix + key, default, meaning) for key, default in part.defaults.items()]
    return lines


def keys_page() -> str:
    parts = [
        "# Keys",
        "`make docs` generates this page. The defaults are those on CIFAR-10, and recipes and models bring their own. "
        "`--cfg job` shows a command's, and `--help` every group's choices.",
        block(keys_in(CONF / "config.yaml", "", ("defaults", "hydra"))),
    ]
    for group in CHOICES:
        parts += [f"## {group}", *group_sections(group)]
    parts += ["## norm and metric", block([*registered_keys("norm"), *registered_keys("metric")])]
    for file in sorted((CONF / "task").glob("*.yaml")):
        if lines := keys_in(file, "task.", ("name", "table")):
            parts += [f"## task={file.stem}", block(lines)]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[Path, str]:
    networks = (DOCS / "networks.md").read_text("utf-8")
    networks = re.sub(r"(?s)(<!-- make docs -->\n).*(<!-- end -->)", rf"\1{network_table()}\n\2", networks)
    return {DOCS / "networks.md": networks, DOCS / "keys.md": keys_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
