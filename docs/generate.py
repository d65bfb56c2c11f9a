"""Rewrite the generated table of networks.md from conf/. Run it with `make docs`."""

import re
from pathlib import Path

from convsmith.analysis.complexity import totals
from convsmith.config.compose import compose
from convsmith.config.request import Request

PAGE = Path(__file__).with_name("networks.md")


def table() -> str:
    lines = [
        "| `model` | `conv` | `head` | CIFAR-10 parameters | GFLOPs | ImageNet parameters | GFLOPs | Pixels |",
        "|:--|:--|:--|--:|--:|--:|--:|--:|",
    ]
    for model in sorted(set(Request().choices("model")) - {"timm", "torchvision"}):
        small, large = (compose(Request((f"model={model}", f"data={data}"))).config for data in ("cifar10", "imagenet"))
        cells = [f"`{model}`", large.conv.name, large.head.name]
        for config in (small, large):
            size = totals(config.network, config.data.image_size)
            cells += [f"{size['parameters']:,}", f"{size['flops'] / 1e9:.2f}"]
        lines.append(f"| {' | '.join(cells)} | {large.data.image_size} |")
    return "\n".join(lines)


def page() -> str:
    return re.sub(r"(?s)(<!-- make docs -->\n).*(<!-- end -->)", rf"\1{table()}\n\2", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
