"""Where in an image a network finds the evidence for its answer.

Evidence is a map's activations times the gradient of the winning logit (HiResCAM: Draelos and Carin, 2020). Before a
global average and a linear classifier, its sum over the channels is Zhou et al.'s class activation map.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import colormaps
from torch import Tensor, nn

from convsmith.core.errors import UserError
from convsmith.models.classifier import Classifier

_LEAST_SIDE = 224


@dataclass(frozen=True)
class Evidence:
    logits: Tensor
    maps: Tensor  # (images, height, width)
    words: Tensor | None  # a BoW head's activations: (images, words, height, width)
    word_evidence: Tensor | None  # (images, words)


def find_evidence(network: Classifier, images: Tensor) -> Evidence:
    """For the class that the network, in evaluation mode, gives each image."""
    maps: list[Tensor] = []
    words: list[Tensor] = []

    def keep_last_map(_: nn.Module, __: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim > 2 and output.shape[2:].numel() > 1:
            maps[:] = [output]

    whole = network.spec.head.kind == "own"  # a library's model, which pools and classifies by itself
    with ExitStack() as hooks, torch.enable_grad():
        if whole:
            for layer in network.backbone.modules():
                hooks.enter_context(layer.register_forward_hook(keep_last_map))
        else:
            hooks.enter_context(network.backbone.register_forward_hook(lambda _, __, output: maps.append(output)))
        if network.spec.head.kind in ("bow", "bow_resnet"):
            layer = network.head.get_submodule("words")
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: words.append(output)))
        logits = network(images.detach().requires_grad_().clone())
        if not (maps and maps[0].ndim == 4 and maps[0].shape[2] == maps[0].shape[3]):
            raise UserError(
                f"task.heatmaps needs a ConvNet's feature map, and {network.spec.model.describe()} has none."
            )
        gradients = torch.autograd.grad(logits.topk(1).values.sum(), [*maps, *words])
    heat = (maps[0].detach() * gradients[0]).sum(1)
    if not words:
        return Evidence(logits.detach(), heat, None, None)
    return Evidence(logits.detach(), heat, words[0].detach(), (words[0].detach() * gradients[1]).sum((2, 3)))


def overlay(pixels: Tensor, evidence: Tensor) -> Tensor:
    """(side, side, 3) uint8 pixels, enlarged if they are few, and coloured where the evidence is positive."""
    factor = math.ceil(_LEAST_SIDE / len(pixels))
    image = pixels.cpu().repeat_interleave(factor, 0).repeat_interleave(factor, 1).numpy()
    heat = F.interpolate(evidence.cpu()[None, None], image.shape[:2], mode="bilinear")[0, 0].relu()
    shares = (heat / heat.max().clamp_min(1e-12)).numpy()
    colors = colormaps["inferno"](shares, bytes=True)[..., :3]
    return torch.from_numpy(np.rint(0.45 * image + 0.55 * colors).astype(np.uint8))
