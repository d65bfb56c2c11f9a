"""The defaults that depend on other choices: which recipe a command gets, and what of it suits the network."""

from typing import Any

from convsmith.config.callbacks import monitors_validation
from convsmith.config.hydra_bridge import compose_values
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.messages import UserError
from convsmith.core.schema import as_list
from convsmith.models.spec import EDIT_GROUPS

# A renamed copy of a benchmark's config is known by its own recipe and edition.
_BENCHMARKS = {
    ("cifar", "cifar-10"): "cifar10",
    ("cifar", "cifar-100"): "cifar100",
    ("resnet_imagenet", None): "imagenet",
}
_DECIDING_THE_RECIPE = ("model", "model.unit", "model.recipes", "model.recipes.", "data", "data.name", "data.recipe")
_KEYS_OF_A_PROBE = ("recipe.freeze", "recipe.balance", "recipe.batch_size")
_LEAST_SIDE_TO_SHRINK = 24


def default_recipe(request: Request) -> object:
    """The model's recipe for this data, or else the data's own."""
    values = compose_values(request.only(*_DECIDING_THE_RECIPE))
    data, by_data = values["data"], values["model"].get("recipes")
    by_data = by_data if isinstance(by_data, dict) else {}
    for name in (data.get("name"), _BENCHMARKS.get((str(data.get("recipe")), data.get("edition")))):
        if name in by_data:
            return by_data[name]
    if data.get("recipe") == "folder" and request.value("checkpoint") not in (None, "null"):
        return "retrain"
    return by_data.get("other", data.get("recipe"))


def recipe_for_weights(config: Config, typed: Request, trained_with: dict[str, Any]) -> str | None:
    """`probe` or `finetune`, if one of them suits this run that starts from weights.

    Args:
        config: As composed with the default recipe, or with `retrain` for a typed `finetune`.
        typed: The command line.
        trained_with: The checkpoint's config; empty for other projects' weights.
    """
    from convsmith.models.classifier import build_on_meta

    if _asks_for_a_probe(config, typed):
        name = "probe"
    elif config.recipe.name == "retrain" and not (_chooses_an_optimizer(typed) or _has_new_edits(config, trained_with)):
        name = "finetune"
    else:
        return None
    return name if build_on_meta(config.network).has_linear_classifier() else None


def _asks_for_a_probe(config: Config, typed: Request) -> bool:
    """A frozen backbone, and nothing that would need steps: no other key of a recipe, no loss and no callback."""
    of_steps = typed.only("recipe", "recipe.", "schedule.", "optimizer", "optimizer.").without(*_KEYS_OF_A_PROBE)
    is_plain = all(config.part(group).is_default for group in ("loss", "augment")) and not config.callbacks
    return config.recipe.freeze == "backbone" and is_plain and not of_steps.overrides


def _chooses_an_optimizer(typed: Request) -> bool:
    is_another = typed.value("optimizer") not in (None, "adam_relative")
    return is_another or typed.has("recipe.momentum") or typed.has("recipe.nesterov")


def _has_new_edits(config: Config, trained_with: dict[str, Any]) -> bool:
    """Another activation, norm or surgery changes the features, and needs more than gentle steps."""
    edits = {group: config.part(group) for group in EDIT_GROUPS if not config.part(group).is_default}
    return any(part.name != trained_with.get(group, {}).get("name") for group, part in edits.items())


def fit_recipe_to_optimizer(typed: Request, recipe: dict[str, Any], optimizer: dict[str, Any]) -> None:
    if optimizer.get("kind") == "sgd":
        return
    for key in ("momentum", "nesterov"):
        if typed.has(f"recipe.{key}"):
            raise UserError(f"recipe.{key} is SGD's. `-p optimizer` shows the keys of optimizer={optimizer['name']}.")
    if not typed.has("recipe.lr") and optimizer.get("default_lr") is not None:
        recipe["lr"] = optimizer["default_lr"]
    if not typed.has("recipe.weight_decay"):
        recipe["weight_decay"] = optimizer.get("default_weight_decay")


def resolve_sizes(typed: Request, recipe: dict[str, Any], image_size: Any) -> bool:
    """Turns the shares among `recipe.sizes` into pixels. Returns whether they are a default that may be dropped."""
    sizes = as_list(recipe.get("sizes")) or []
    shares = [size for size in sizes if type(size) is float and 0 < size <= 1]
    if not shares or type(image_size) is not int:  # validating says what is wrong with any other
        return False
    recipe["sizes"] = [max(1, round(size * image_size)) if size in shares else size for size in sizes]
    return not typed.has("recipe.sizes")


def without_unfit_defaults(config: Config, typed: Request, has_default_sizes: bool) -> Config:
    """Without the recipe's shortcuts that this network or data cannot take. Typed ones are refused later."""
    recipe = config.recipe
    if has_default_sizes and not _takes_sizes(config):
        config = config.changed(recipe={"sizes": []})
    if recipe.mirror_filters and not typed.has("recipe.mirror_filters") and not _takes_mirroring(config):
        config = config.changed(recipe={"mirror_filters": False})
    return config


def _takes_sizes(config: Config) -> bool:
    from convsmith.models.classifier import build_on_meta

    if config.data.image_size < _LEAST_SIDE_TO_SHRINK:
        return False
    # Trained weights and teachers know one size, and a callback would act on errors that say little before the last.
    if config.checkpoint or config.part("loss").kind == "distillation" or monitors_validation(config.callbacks):
        return False
    try:
        build_on_meta(config.network).check_training_sizes(config.recipe.sizes)
    except UserError:
        return False
    return True


def _takes_mirroring(config: Config) -> bool:
    from convsmith.methods.mirroring import can_be_mirrored

    return config.recipe.flip and not config.checkpoint and can_be_mirrored(config.network)
