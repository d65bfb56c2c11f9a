"""What a checkpoint or a resumed run decides of a command's config, and what may still change."""

from pathlib import Path
from typing import Any

from convsmith.config.callbacks import is_harmless
from convsmith.config.hydra_bridge import compose_values, with_stored
from convsmith.config.request import GROUPS, METHOD_GROUPS, NETWORK_GROUPS, Request, key_of, literal
from convsmith.config.root import Config
from convsmith.core.messages import UserError
from convsmith.core.registry import config_class
from convsmith.core.schema import validate
from convsmith.data.datasets.cifar import CifarConfig
from convsmith.methods.schedules import BY_EPOCH
from convsmith.weights.cards import LIBRARIES, RESCALING_THEIR_INPUT, ModelCard, usual_preprocessing
from convsmith.weights.files import Weights
from convsmith.weights.foreign import (
    cifar_normalization,
    has_large_stem,
    is_pyramidnet,
    is_resnet50,
    last_layers_outputs,
)

_WITH_A_RECIPE_OF_THEIR_OWN = ("train", "benchmark", "check_data")


def with_checkpoint(request: Request, weights: Weights, task: str) -> Request:
    """The request with the groups that `weights` decide for this `task`, where the command line chooses no others."""
    if weights.config is None and task == "filters" and not request.has("model"):
        return request  # it reads the tensors alone
    if weights.config is None:
        return _with_foreign(request, weights, task)

    config = Config.from_stored(weights.config, weights.source)
    if task not in _WITH_A_RECIPE_OF_THEIR_OWN:  # the recipe and the seed are facts about the network
        request = request.without_groups(*(set(METHOD_GROUPS) - {*NETWORK_GROUPS, "data"})).then(f"seed={config.seed}")
    if task == "train":
        return with_stored(request, _for_fine_tuning(request, config))
    carried = carried_values(config)
    stored = still_chosen(request, carried, METHOD_GROUPS)
    if "recipe" not in stored or request.only("recipe.").overrides:  # the schedule then follows from the recipe anew
        del stored["schedule"]
    if request.has("data.image_size"):  # the network stays the one that was trained
        size = request.value("data.test_size") or request.value("data.image_size")
        request = request.without("data.image_size").then(f"data.test_size={size}")
    if "data" in stored and not config.data.needs_plugin:
        if request.has("data.test_fraction"):  # which takes the place of the run's fold
            stored["data"] |= {"folds": None, "fold": 0}
        if task == "features" and request.has("data.root"):
            stored["data"]["train_fraction"] = 1.0
    if "data" not in stored:
        stored["data"] = _chosen_data(request) | {key: carried["data"][key] for key in config.data.preprocessing_keys}
    return with_stored(request, stored)


def _with_foreign(request: Request, weights: Weights, task: str) -> Request:
    """For other projects' weights: the overrides that their tensors imply, and the values of their card."""
    card, assumed = weights.card, []
    stored: dict[str, Any] = {}
    plain_resnet50 = card is None or (card.architecture == "resnet50" and not card.arguments)
    fits_resnet50 = plain_resnet50 and is_resnet50(weights.tensors)
    if card and (request.value("model") == card.library or not (request.has("model") or fits_resnet50)):
        arguments = {key: value for key, value in card.arguments.items() if key not in ("num_classes", "in_chans")}
        model = compose_values(Request((f"model={card.library}",)))["model"]
        stored["model"] = model | {"arch": card.architecture, "args": arguments}
        assumed.append("head=own")
        typed = request.only("model.args.").overrides  # + alone would refuse a key that the card has given
        request = request.then(*(f"++{text.lstrip('+')}" for text in typed if not text.startswith("~")))
    elif fits_resnet50:
        assumed += ["model=resnet50_a", "data=imagenet"]
    elif not (request.has("model") or is_pyramidnet(weights.tensors)):
        raise UserError(
            f"{weights.source} does not say which network it holds, and we cannot tell. Name it, as in "
            "model=timm model.arch=NAME, model=torchvision model.arch=NAME or one of our models."
        )
    if has_large_stem(weights.tensors):
        assumed.append("++model.form=large")
    if card:
        _require_what_the_card_lacks(card, request, weights, task)
    if card or (request.value("model") in LIBRARIES and task != "train"):
        assumed = [text for text in assumed if not text.startswith("data=")]
        outputs = card.num_classes if card else last_layers_outputs(weights.tensors)
        scores_its_classes = outputs == 1000 and task not in ("train", "features")
        assumed.append("data=imagenet" if scores_its_classes else "data=folder")
    request = Request(config_dirs=request.config_dirs).then(*assumed).then(*request.overrides)
    if card:
        chosen = Request((f"data={request.value('data')}",), request.config_dirs)
        stored["data"] = _chosen_data(chosen) | card.preprocessing()
        if task != "train":
            names = card.classes or ("ilsvrc2012" if card.num_classes == 1000 else None)
            stored["data"] |= {"class_names": names, "num_classes": max(1, card.num_classes)}
    elif preprocessing := _trainers_preprocessing(request, weights, task):
        stored["data"] = _chosen_data(request) | preprocessing
    return with_stored(request, stored)


def _require_what_the_card_lacks(card: ModelCard, request: Request, weights: Weights, task: str) -> None:
    if not (card.is_square or request.has("data.image_size")):
        raise UserError(
            f"{weights.source} is for images that are not square, which convsmith cannot take. "
            "data.image_size gives it square ones."
        )
    has_order = request.has("data.class_names") or request.has("data.class_order")
    if card.class_map and task == "evaluate" and request.has("data.root") and not has_order:
        raise UserError(f"{weights.source} numbers its classes by {card.class_map}. List them in data.class_names.")


def _trainers_preprocessing(request: Request, weights: Weights, task: str) -> dict[str, Any]:
    """For weights without a card: the keys of `data` that their library's trainer has by default."""
    values = compose_values(request.only(*GROUPS, "model.arch"))
    library, arch, data = values["model"]["kind"], values["model"].get("arch"), values["data"]["kind"]
    may_rescale = library == "torchvision" and arch in RESCALING_THEIR_INPUT
    can_adapt = task == "train" and not request.has("recipe.freeze")
    if may_rescale and not can_adapt and "transform_input" not in "".join(request.overrides):
        raise UserError(
            f"{weights.source} does not say whether its {arch} rescales its input. Add "
            "+model.args.transform_input=true if it is or began as torchvision's own weights, and otherwise false."
        )
    if data == "cifar":
        return cifar_normalization(weights.tensors)
    return usual_preprocessing(library, str(arch)) if library in LIBRARIES and data in ("folders", "table") else {}


def _for_fine_tuning(request: Request, config: Config) -> dict[str, Any]:
    stored = still_chosen(request, carried_values(config), (*NETWORK_GROUPS, "data"))
    if "data" not in stored:
        stored["data"] = _chosen_data(request) | {"image_size": config.data.image_size}
        return stored
    typed = compose_values(with_stored(request.only("data.root", "data.labels"), {"data": stored["data"]}))["data"]
    location = validate(config_class("data", config.data.kind), typed, "data.").location  # type: ignore[attr-defined]
    same_images = location == config.data.location
    stored["data"] = carried_values(config, config.data.for_fine_tuning(same_images))["data"]
    stored["data"]["max_unreadable"] = _chosen_data(Request())["max_unreadable"]
    return stored


def _chosen_data(request: Request) -> dict[str, Any]:
    return dict(compose_values(request.only(*GROUPS))["data"])


def carried_values(config: Config, data: dict[str, Any] | None = None) -> dict[str, Any]:
    """A stored config's values, with our own address and folder for downloads, since it may be a stranger's."""
    values = config.plain() | ({"data": data} if data else {})
    if isinstance(config.data, CifarConfig):
        ours = _chosen_data(Request((f"data={config.data.edition.replace('-', '')}",)))
        keys = ("url", "md5") if config.data.is_extracted() else ("url", "md5", "root")
        values["data"] |= {key: ours[key] for key in keys}
    return values


def still_chosen(request: Request, stored: dict[str, Any], groups: tuple[str, ...]) -> dict[str, Any]:
    """The stored groups, except where the command line makes another choice."""
    return {group: stored[group] for group in groups if request.value(group) in (None, stored[group].get("name"))}


def as_resumed(config: Config, before: Config, request: Request, folder: Path) -> Config:
    """Refuses any change from the run's config `before`, but of the hardware or to more epochs."""
    if config.run_dir not in (None, str(folder)):
        raise UserError("A resumed run stays in its folder. Leave run_dir out, or copy the folder first.")
    require_its_callbacks(config, before, request)
    config = config.with_num_classes(before.data.num_classes).changed(run_dir=str(folder), resume=str(folder))
    for key, (new, old) in config.differences(before).items():
        if key == "recipe.epochs" and new > old:
            config = _with_added_epochs(config, old)
        elif not key.startswith("callbacks."):
            raise _refusal(key, new, old)
    return config


def require_its_callbacks(config: Config, before: Config, request: Request) -> None:
    for name, spec in before.callbacks.items():
        if spec and name not in config.callbacks and not request.has("callbacks"):
            raise UserError(
                f"This run had the callback {name} ({spec.get('_target_')}), and a stored file never imports code. "
                f"Repeat its +callbacks.{name} overrides, or go on without it by callbacks=none."
            )


def with_stored_run(request: Request, before: Config) -> Request:
    """The request with the run's stored groups and keys below what was typed."""
    carried = carried_values(before)
    request = without_replaced_recipe(request, before)
    for group in METHOD_GROUPS:
        if request.value(group) not in (None, carried[group]["name"]):
            raise _refusal(group, request.value(group), carried[group]["name"])
    if request.value("trainer.compile") == "auto":  # as a requeued job repeats it. The run keeps its choice.
        request = request.without("trainer.compile")
    stored = still_chosen(request, carried, tuple(group for group in GROUPS if group != "callbacks"))
    if changes_the_schedule(request, before):
        del stored["schedule"]
    return above_stored(request, carried, stored)


def without_replaced_recipe(request: Request, before: Config) -> Request:
    """Without a typed `finetune`, if the stored run had `retrain` in its place."""
    was_replaced = (request.value("recipe"), before.recipe.name) == ("finetune", "retrain")
    return request.without("recipe") if was_replaced else request


def changes_the_schedule(request: Request, before: Config) -> bool:
    """Whether it types keys of the recipe that the stored schedule has copies of, which would hide the change."""
    return bool(request.only("recipe.milestones", "recipe.decay").overrides) and not before.schedule.needs_plugin


def above_stored(request: Request, carried: dict[str, Any], groups: dict[str, Any]) -> Request:
    """The request above these `groups` of a run's `carried` values, and above its other keys and harmless callbacks."""
    kept = [f"{key}={literal(carried[key])}" for key in ("seed", "metrics", "checkpoint", "checkpoint_key", "rerun")]
    # A key that was added is stored by now, and + alone would refuse to add it again.
    typed = [
        f"++{text.lstrip('+')}" if text.startswith("+") and "." in key_of(text) else text for text in request.overrides
    ]
    if not request.has("callbacks"):
        groups = groups | {
            "callbacks": {name: spec for name, spec in carried["callbacks"].items() if is_harmless(spec)}
        }
    return with_stored(Request(tuple(kept), request.config_dirs).then(*typed), groups)


def _with_added_epochs(config: Config, epochs_before: int) -> Config:
    """The schedule keeps its length. One that has ended near zero gets the added epochs as a new cycle."""
    recipe = config.recipe
    restarts = recipe.restarts if recipe.schedule in BY_EPOCH else [*recipe.restarts, epochs_before]
    return config.changed(recipe={"schedule_epochs": recipe.schedule_epochs or epochs_before, "restarts": restarts})


def require_same_method(config: Config, saved: Config, folder: Path) -> None:
    """`saved` is the checkpoint's. It differs from config.yaml in more than added epochs only if that was edited."""
    changes = config.differences(saved)
    added = config.recipe.epochs > saved.recipe.epochs
    if added and config.recipe.schedule_epochs == (saved.recipe.schedule_epochs or saved.recipe.epochs):
        for key in ("recipe.epochs", "recipe.schedule_epochs", "recipe.restarts"):
            changes.pop(key, None)
    for key, (new, old) in changes.items():
        if not key.startswith("callbacks."):
            raise UserError(f"{folder / 'config.yaml'} has been edited. {_refusal(key, new, old)}")


def _refusal(key: str, new: Any, old: Any) -> UserError:
    return UserError(
        f"A resumed run cannot change {key} from {old} to {new}. It may change the hardware or add epochs. "
        "To start from its weights with another method, use checkpoint= in place of resume=."
    )
