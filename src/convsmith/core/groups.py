"""The table of the groups that parts belong to. A new group is one row here, and the code that calls its parts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    arguments: str  # what its parts are called with, before their own keys
    modules: str  # those that register our parts. None of them imports PyTorch before it has to.
    default: str | None = None  # the part that changes nothing. Without one, conf/ chooses.
    chosen_by: str | None = None  # the key that names the part, where that is not the group's name
    builds: bool = False  # whether its parts make something, so that a class gets the arguments in __init__
    for_training: bool = False  # whether a trained network can be used without its part


_DATA_SETS = " ".join(f"data.datasets.{name}" for name in ("cifar", "digits", "folders", "table", "plugin"))

GROUPS = {
    "model": Group("", "models.configs", builds=True),
    "unit": Group("in_channels out_channels stride", "", chosen_by="model.unit", builds=True),
    "conv": Group("conv", "models.spec", builds=True),
    "head": Group("channels num_classes", "models.spec", builds=True),
    "activation": Group("", "layers.parts", default="own", builds=True),
    "norm": Group("channels", "layers.parts", default="own", builds=True),
    "surgery": Group("network", "layers.parts", default="none"),
    "data": Group("", _DATA_SETS, builds=True, for_training=True),
    "optimizer": Group("params lr", "methods.optimizers", builds=True, for_training=True),
    "loss": Group("step", "methods.losses", default="cross_entropy", for_training=True),
    "augment": Group("images targets", "layers.parts", default="none", for_training=True),
    "schedule": Group("progress", "methods.schedules", chosen_by="recipe.schedule", for_training=True),
    "metric": Group("logits labels", "", chosen_by="metrics"),
}
