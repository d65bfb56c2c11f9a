"""Which layers recipe.freeze means."""

from itertools import takewhile

from convsmith.core.errors import UserError
from convsmith.models.backbone import Backbone


def frozen_layers(backbone: Backbone, part: str, classifiers: tuple[str, ...]) -> list[str]:
    """Their names in the whole network. Layers are taken to be defined in the order in which they run."""
    if part == "none":
        return []
    layers = list(backbone.named_modules(prefix="backbone"))
    if part == "backbone":  # a library's backbone holds its classifier
        return [name for name, _ in layers if not f"{name}.".startswith(classifiers)]

    stages = backbone.stage_modules()
    count = 0 if part == "stem" else int(part.removeprefix("stage"))
    if not stages or count > len(stages):
        has = f"has {len(stages)} stages" if stages else "has no stages that we can find"
        raise UserError(f"recipe.freeze={part} does not fit: this network {has}. recipe.freeze=backbone fits any.")
    if count < len(stages):
        frozen = list(takewhile(lambda named: named[1] is not stages[count], layers))
    else:
        *_, last = stages[-1].modules()
        frozen = layers[: 1 + [layer for _, layer in layers].index(last)]
    if not any(next(layer.parameters(recurse=False), None) is not None for _, layer in frozen):
        raise UserError(f"recipe.freeze={part} would freeze no weights of this network. Name a later stage.")
    return [name for name, _ in frozen]
