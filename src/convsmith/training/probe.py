"""`recipe.fit_classifier`: the features of the training images, and the classifier that is fitted to them."""

import math

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.config.root import Config
from convsmith.core.messages import UserError, info, progress
from convsmith.core.processes import cores
from convsmith.data.groups import folds_of
from convsmith.data.image_set import ImageSet
from convsmith.data.loaders import EvalLoader, rank_and_world_size
from convsmith.evaluation.loop import evaluating
from convsmith.methods.objective import log_shares
from convsmith.methods.regression import Regression, fit_regression
from convsmith.models.classifier import Classifier

_FOLDS = 5
_MOST_FOR_A_START = 50_000  # images, where training goes on afterwards


def fit_classifier(network: Classifier, images: ImageSet, config: Config, most: int) -> Tensor | None:
    """Makes the network's classifier a logistic regression on its features. Every rank calls this.

    It takes about `most` of the images, if an epoch is limited to fewer than all. A probe that has taken all gets their
    features back, on the CPU, since it needs them again.
    """
    recipe, classes, layer = config.recipe, config.data.num_classes, network.classifier
    if not (isinstance(layer, nn.Linear) and network.has_linear_classifier()):  # it had one when it was built
        raise UserError("A callback has changed the classifier, so it cannot be fitted. Add recipe=retrain.")
    device, is_main = layer.weight.device, rank_and_world_size()[0] == 0
    share = (most if recipe.is_probe else min(most, _MOST_FOR_A_START)) / len(images)
    if share < 1:
        images = images.fraction(share, config.seed)
    features, readable = _features(network, layer, images, config)
    images = images.take(readable)
    if not len(images):
        raise UserError("No training image could be read. task=check_data lists the faults.")
    if not features.isfinite().all():
        raise UserError("The starting weights give NaN or infinite features.")

    inputs, labels = features[readable].to(device), torch.from_numpy(images.labels).to(device)
    folds = folds_of(images.labels, images.keys, images.units(), _FOLDS, ("regression", config.seed))
    with torch.autocast(device.type, enabled=False):
        regression = fit_regression(inputs, labels, classes, torch.from_numpy(folds).to(device))
        own_loss = float(F.cross_entropy(layer(inputs).detach(), labels))
    # Weights that know these classes already may have learned them from far more images.
    to_beat = math.log(classes) / 2 if math.isnan(regression.held_out_loss) else regression.held_out_loss
    keeps_its_own = recipe.freeze != "backbone" and recipe.balance == "none" and own_loss < to_beat
    with torch.no_grad():
        if not keeps_its_own:
            layer.weight.copy_(regression.weight)
            layer.bias.copy_(regression.bias)
            if recipe.balance != "none":  # the classifier for classes that are equally common
                layer.bias.sub_(log_shares(images.labels, classes).to(device))
        for parameter in layer.parameters() if dist.is_initialized() else ():
            dist.broadcast(parameter.detach(), 0)  # ranks with other threads or devices round differently
    if is_main:
        info(_describe(regression, inputs, keeps_its_own))
    return features if recipe.is_probe and share >= 1 else None


def _features(
    network: Classifier, classifier: nn.Linear, images: ImageSet, config: Config
) -> tuple[Tensor, np.ndarray]:
    """Of the unaugmented images, from all ranks; and which were readable. Training will report the others."""
    (rank, world_size), device = rank_and_world_size(), classifier.weight.device
    workers = config.data.num_workers(max(1, cores() // world_size))
    loader = EvalLoader(images, config.data.eval_transform(config.data.image_size), device, workers)
    features, readable = torch.zeros(len(images), classifier.in_features), torch.zeros(len(images))
    normalize = config.normalizer()
    with evaluating(network):
        for batch in progress(loader, "Computing features") if rank == 0 else loader:
            if len(batch.indices):
                features[batch.indices] = network.pooled_features(normalize(batch.pixels)).cpu()
                readable[batch.indices] = 1
    for tensor in (features, readable) if world_size > 1 else ():
        shared = tensor.to(device)
        dist.all_reduce(shared)  # each row is zero on all ranks but one
        tensor.copy_(shared)
    return features, readable.bool().numpy()


def _describe(regression: Regression, features: Tensor, keeps_its_own: bool) -> str:
    if keeps_its_own:
        return "The checkpoint's classifier does better than a new logistic regression, and is kept."
    fitted = f"Fitted the classifier to {features.shape[1]:,} features of {len(features):,} images"
    if math.isnan(regression.held_out_loss):
        return f"{fitted}, with a penalty of {regression.strength:g}. They are too few to cross-validate it."
    return (
        f"{fitted}; cross-validation chose a penalty of {regression.strength:g} (loss {regression.held_out_loss:.3f})."
    )
