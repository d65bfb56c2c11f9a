"""What a checkpoint decides of a command's config."""

from pathlib import Path
from typing import Any

from convsmith.config.hydra_bridge import compose_values, with_stored
from convsmith.config.request import GROUPS, METHOD_GROUPS, NETWORK_GROUPS, Request
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.data.datasets.cifar import CifarConfig
from convsmith.formats.data import FIRST_DECODER, SPLIT_BY_NAME
from convsmith.weights.files import Weights
from convsmith.weights.layouts import has_large_stem, is_pyramidnet, is_resnet50

_RESIZING = ("image_size", "test_crop", "interpolation", "fit", "auto_fit")
_PREPROCESSING = (*_RESIZING, "mean", "std", "class_names", "bit_depth", FIRST_DECODER)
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
    if "data" not in stored:
        stored["data"] = _chosen_data(request) | {
            key: value for key, value in carried["data"].items() if key in _PREPROCESSING
        }
    return with_stored(request, stored)


def _with_foreign(request: Request, weights: Weights, task: str) -> Request:
    card, assumed = weights.card, []
    stored: dict[str, Any] = {}
    plain_resnet50 = card is None or (card.architecture == "resnet50" and not card.arguments)
    fits_resnet50 = plain_resnet50 and is_resnet50(weights.tensors)
    if card and (request.value("model") == "timm" or not (request.has("model") or fits_resnet50)):
        arguments = {key: value for key, value in card.arguments.items() if key not in ("num_classes", "in_chans")}
        timm = compose_values(Request(("model=timm",)))["model"]
        stored["model"] = timm | {"arch": card.architecture, "args": arguments}
        assumed.append("head=own")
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
        assumed = [text for text in assumed if not text.startswith("data=")]
        scores_its_classes = card.num_classes == 1000 and task not in ("train", "features")
        assumed.append("data=imagenet" if scores_its_classes else "data=folder")
    request = Request(config_dirs=request.config_dirs).then(*assumed).then(*request.overrides)
    if card:
        chosen = Request((f"data={request.value('data')}",), request.config_dirs)
        stored["data"] = _chosen_data(chosen) | card.preprocessing()
        if task != "train":
            names = card.classes or ("ilsvrc2012" if card.num_classes == 1000 else None)
            stored["data"] |= {"class_names": names, "num_classes": max(1, card.num_classes)}
    return with_stored(request, stored)


def _for_fine_tuning(request: Request, config: Config) -> dict[str, Any]:
    stored = still_chosen(request, carried_values(config), (*NETWORK_GROUPS, "data"))
    if "data" not in stored:
        stored["data"] = _chosen_data(request) | {"image_size": config.data.image_size}
        return stored
    root = compose_values(request.only("data.root"))["data"]["root"] if request.has("data.root") else config.data.root
    same_folder = config.data.kind == "folders" and str(Path(str(root)).expanduser().absolute()) == config.data.root
    if not same_folder:  # on its own folder a network keeps its split, since it has learned from the rest
        stored["data"].pop(SPLIT_BY_NAME, None)
        stored["data"].pop(FIRST_DECODER, None)
    stored["data"]["max_unreadable"] = _chosen_data(Request())["max_unreadable"]
    return stored


def _chosen_data(request: Request) -> dict[str, Any]:
    return dict(compose_values(request.only(*GROUPS))["data"])


def carried_values(config: Config) -> dict[str, Any]:
    """A stored config's values, with our own address and folder for downloads, since it may be a stranger's."""
    values = config.plain()
    if isinstance(config.data, CifarConfig):
        ours = _chosen_data(Request((f"data={config.data.edition.replace('-', '')}",)))
        keys = ("url", "md5") if config.data.is_extracted() else ("url", "md5", "root")
        values["data"] |= {key: ours[key] for key in keys}
    return values


def still_chosen(request: Request, stored: dict[str, Any], groups: tuple[str, ...]) -> dict[str, Any]:
    """The stored groups, except where the command line makes another choice."""
    return {group: stored[group] for group in groups if request.value(group) in (None, stored[group].get("name"))}
