"""Finding a network in a file, under any prefix and in any spelling, by the names that the network itself has."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from convsmith.core.messages import UserError
from convsmith.weights.files import Weights
from convsmith.weights.foreign import large_subtrees, our_names, subtrees


@dataclass(frozen=True)
class Match:
    """Where a network's tensors are in a file. All names are the file's, but for the keys of `names`."""

    prefix: str
    names: dict[str, str]  # for each tensor below the prefix, by our name for it
    beside: list[str]  # the file's other tensors, unless they are a copy of these


def match(weights: Weights, wanted: Collection[str]) -> Match:
    """The part of the file that has the most of the `wanted` names."""
    tensors = weights.tensors
    if weights.config is not None:
        return Match("", {name: name for name in tensors}, [])
    by_spelling = {_spelling(name): name for name in wanted}
    best: dict[str, dict[str, str]] = {}  # by prefix
    most = 0
    for prefix, tree in subtrees(tensors):
        if len(tree) < most:
            break
        if not is_chosen(prefix, weights.key):
            continue
        names = {ours: prefix + name for ours, name in _translate(tree, wanted, by_spelling).items()}
        found = [name for name in names if name in wanted and not name.endswith(".num_batches_tracked")]
        if len(found) > most or not best:
            best, most = {}, len(found)
        if len(found) == most and (most or not best):
            # Of two prefixes for the same tensors, the longer leaves less unexplained.
            best = {key: other for key, other in best.items() if any(other.get(name) != names[name] for name in found)}
            best[prefix] = names
    if not best:
        tops = list(dict.fromkeys(name.partition(".")[0] for name in tensors))
        raise UserError(f"{weights.path} has no network under checkpoint_key={weights.key}. It has {listing(tops)}.")
    if f"{weights.key}." in best:  # the network that holds the others
        best = {f"{weights.key}.": best[f"{weights.key}."]} | best
    (prefix, names), *copies = best.items()
    if 4 * most < len(wanted):  # a few blocks of another network are no copies of this one
        copies = []
    for _, other in copies:
        same = (torch.equal(tensors[names[name]], tensors[other[name]]) for name in other if name in names)
        if prefix != f"{weights.key}." and not all(same):
            places = " and ".join(key[:-1] or "no prefix" for key in best)
            raise UserError(
                f"{weights.path} holds different weights under {places}. "
                f"Choose, as in checkpoint_key={copies[-1][0][:-1]}."
            )
    copied = {name for _, other in copies for name in other.values()}
    names = {ours: name for ours, name in names.items() if name not in copied}
    beside = [name for name in tensors if not name.startswith(prefix) and name not in copied]
    return _with_renamed_classifier(Match(prefix, names, beside), weights, wanted)


def _with_renamed_classifier(found: Match, weights: Weights, wanted: Collection[str]) -> Match:
    """If only the last layer is missing, and only one linear layer is left over, they are the same."""
    missing = [name for name in wanted if name not in found.names and not name.endswith(".num_batches_tracked")]
    layer = list(wanted)[-1].rpartition(".")[0]
    left = [theirs for ours, theirs in found.names.items() if ours not in wanted] + found.beside
    matrices = [name for name in left if weights.tensors[name].ndim > 1 and is_chosen(name, weights.key)]
    if missing != [f"{layer}.weight", f"{layer}.bias"] or len(matrices) != 1:
        return found
    theirs = matrices[0].removesuffix("weight")
    if weights.tensors[matrices[0]].ndim != 2 or f"{theirs}bias" not in left:
        return found
    adopted = {f"{layer}.{name}": theirs + name for name in ("weight", "bias")}
    names = {ours: name for ours, name in found.names.items() if name not in adopted.values()} | adopted
    return Match(found.prefix, names, [name for name in found.beside if name not in adopted.values()])


def is_chosen(name: str, key: str | None) -> bool:
    """Whether a tensor or a prefix lies under `checkpoint_key`."""
    return key is None or f".{key}." in f".{name}"


def _translate(tree: Mapping[str, Tensor], wanted: Collection[str], by_spelling: Mapping[str, str]) -> dict[str, str]:
    """Each tensor's name, by the wanted name that it stands for. One that stands for none keeps its own."""
    names = {name: name for name in tree if name in wanted}
    is_wrapped = any(name.startswith("backbone.module.") for name in wanted)
    children = _numbered_children(tree, wanted)
    for name, renamed in our_names(tree).items():
        if name in wanted:
            continue
        child, dot, rest = name.partition(".")
        forms = renamed, f"backbone.module.{children.get(child, child)}{dot}{rest}"
        # A lone classifier is often put into a Sequential, behind its dropout.
        unwrapped = (re.sub(r"\.\d+(\.\w+)$", r"\1", form) for form in forms)
        found = (form if form in wanted else by_spelling.get(_spelling(form)) for form in (*forms, *unwrapped))
        fallback = forms[is_wrapped] if forms[is_wrapped] not in names else f"{name} (a second time)"
        names[next((ours for ours in found if ours and ours not in names), fallback)] = name
    return names


def _numbered_children(tree: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """For a library's network that was saved as `nn.Sequential(*network.children())`: the names of its layers."""
    numbers = list(dict.fromkeys(name.partition(".")[0] for name in tree))
    names = list(dict.fromkeys(name.split(".")[2] for name in wanted if name.startswith("backbone.module.")))
    is_numbered = all(map(str.isdigit, numbers)) and not any(map(str.isdigit, names))
    return dict(zip(numbers, names, strict=False)) if is_numbered else {}


def _spelling(name: str) -> str:
    """The same for norm.1 and norm1, and with or without the `module` that DataParallel puts before a part."""
    name = name.replace("mlp.linear_1.", "mlp.0.").replace("mlp.linear_2.", "mlp.3.")  # in torchvision's ViT files
    return re.sub(r"(?<=[a-z])\.(?=\d)", "", re.sub(r"\.module(?=\.)", "", name))


def main_network(weights: Weights) -> dict[str, Tensor]:
    """The tensors of the file's network, for a task that builds none to match them with."""
    chosen = {name: tensor for name, tensor in weights.tensors.items() if is_chosen(name, weights.key)}

    def filters(tree: Mapping[str, Tensor]) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in tree.items() if tensor.ndim == 4}

    trees = large_subtrees(chosen) or [weights.tensors]
    repeated = [one for one, other in combinations(trees, 2) if filters(one) and filters(one) == filters(other)]
    with_all_filters = [tree for tree in trees if len(filters(tree)) == len(filters(trees[0]))]
    # The last of these has the longest prefix. It must not lose a classifier that lies beside `features`.
    whole = [tree for tree in with_all_filters if _matrices(tree) == _matrices(with_all_filters[0])]
    wanted = repeated[0] if repeated else whole[-1]
    return {name: weights.tensors[theirs] for name, theirs in match(weights, wanted).names.items()}


def _matrices(tree: Mapping[str, Tensor]) -> int:
    return sum(tensor.ndim == 2 and name.endswith("weight") for name, tensor in tree.items())


def listing(names: Iterable[str]) -> str:
    """The layers that these tensors belong to, for a message."""
    layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))
    return ", ".join(layers[:4]) + (f" and {len(layers) - 4:,} more" if len(layers) > 4 else "")
