"""What a checkpoint decides of a command's config."""

from pathlib import Path
from typing import Any

from convsmith.config.hydra_bridge import compose_values, with_stored
from convsmith.config.request import GROUPS, Request
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.data.datasets.cifar import CifarConfig
from convsmith.weights.files import Weights
from convsmith.weights.layouts import has_large_stem, is_pyramidnet, is_resnet50

_NETWORK_GROUPS = ("model", "conv", "head")
METHOD_GROUPS = (*_NETWORK_GROUPS, "data", "recipe", "optimizer")
_PREPROCESSING = (
    *("image_size", "test_crop", "interpolation", "fit", "auto_fit", "mean", "std"),
    *("class_names", "bit_depth", "decoding_version"),
)
_WITH_A_RECIPE_OF_THEIR_OWN = ("train", "benchmark", "check_data")


def with_checkpoint(request: Request, weights: Weights, task: str) -> Request:
    if weights.config is None and task == "filters" and not request.has("model"):
        return request  # it reads the tensors alone
    if weights.config is None:
        return _with_foreign(request, weights, task)

    config = Config.from_stored(weights.config, weights.source)
    if task not in _WITH_A_RECIPE_OF_THEIR_OWN:  # the recipe and the seed are facts about the network
        request = request.without("recipe", "recipe.", "optimizer", "optimizer.").then(f"seed={config.seed}")
    if task == "train":
        return with_stored(request, _for_fine_tuning(request, config))
    carried = carried_values(config)
    stored = still_chosen(request, carried, METHOD_GROUPS)
    if request.has("data.image_size"):  # the network stays the one that was trained
        size = request.value("data.test_size") or request.value("data.image_size")
        request = request.without("data.image_size").then(f"data.test_size={size}")
    if "data" not in stored:
        stored["data"] = _chosen_data(request) | {key: carried["data"][key] for key in _PREPROCESSING}
    return with_stored(request, stored)


def _with_foreign(request: Request, weights: Weights, task: str) -> Request:
    card, assumed = weights.card, []
    stored: dict[str, Any] = {}
    fits_resnet50 = is_resnet50(weights.tensors) and (
        card is None or (card.architecture == "resnet50" and not card.arguments)
    )
    if card and request.value("model") in (("timm",) if fits_resnet50 else ("timm", None)):
        arguments = {key: value for key, value in card.arguments.items() if key not in ("num_classes", "in_chans")}
        stored["model"] = compose_values(Request(("model=timm",)))["model"] | {
            "arch": card.architecture,
            "args": arguments,
        }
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
    stored = still_chosen(request, carried_values(config), (*_NETWORK_GROUPS, "data"))
    if "data" not in stored:
        stored["data"] = _chosen_data(request) | {"image_size": config.data.image_size}
        return stored
    root = compose_values(request.only("data.root"))["data"]["root"] if request.has("data.root") else config.data.root
    same_folder = config.data.kind == "folders" and str(Path(str(root)).expanduser().absolute()) == config.data.root
    if not same_folder:  # there, another split would test on images that the weights have learned from
        stored["data"] |= {"split_version": 2, "decoding_version": 2}
    stored["data"]["max_unreadable"] = _chosen_data(Request())["max_unreadable"]
    return stored


def _chosen_data(request: Request) -> dict[str, Any]:
    return dict(compose_values(request.only(*GROUPS))["data"])


def carried_values(config: Config) -> dict[str, Any]:
    """A stored config, without its say in what is downloaded and where to. It may be someone else's."""
    values = config.plain()
    if isinstance(config.data, CifarConfig):
        ours = _chosen_data(Request((f"data={config.data.edition.replace('-', '')}",)))
        keys = ("url", "md5") if config.data.is_extracted() else ("url", "md5", "root")
        values["data"] |= {key: ours[key] for key in keys}
    return values


def still_chosen(request: Request, stored: dict[str, Any], groups: tuple[str, ...]) -> dict[str, Any]:
    """The stored groups, except where the command line makes another choice."""
    return {group: stored[group] for group in groups if request.value(group) in (None, stored[group].get("name"))}
