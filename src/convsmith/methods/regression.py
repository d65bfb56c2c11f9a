"""Logistic regression on fixed features, with the strength of its penalty chosen by cross-validation."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

# The objective is the summed cross-entropy + strength / 2 × |weights|², on centred features of mean square length 1.
STRENGTHS = 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001
UNVALIDATED = 1.0, 10.0  # the strength and the scale where no image can be held out
BIAS_PENALTY = 0.01  # of the weights'. So little leaves the biases all but free, and still finite.
_IMAGES_OF_AN_EMPTY_CLASS = 0.001
_SCALES = 0.25, 100.0
_MANY_IMAGES = 20_000  # from here on, one fold is enough to validate
_ROWS_PER_PASS = 32_768


@dataclass(frozen=True)
class Regression:
    weight: Tensor  # (classes, features), for the features as they were given
    bias: Tensor
    strength: float
    scale: float  # by which the fitted logits were multiplied, before the logarithms of the classes' shares were added
    held_out_loss: float  # NaN if no image could be held out


def fit_regression(features: Tensor, labels: Tensor, classes: int, folds: Tensor) -> Regression:
    """Fits the classifier whose penalty gives the lowest held-out loss.

    A strong penalty classifies few images best, and leaves the logits too small. So each strength is judged, and the
    chosen one returned, with its logits at the scale that suits the held-out images.

    Args:
        features: (images, features).
        labels: Each image's class.
        classes: Their number. Some may have no image.
        folds: Each image's fold of the cross-validation, from 0.
    """
    mean = features.mean(0)
    length = features.var(0, correction=0).sum().sqrt().clamp_min(1e-12)
    standardized = (features - mean).div_(length)
    # The classes' shares are added as they are. In the biases, the scale would multiply them too.
    log_prior = (labels.bincount(minlength=classes).clamp(min=_IMAGES_OF_AN_EMPTY_CLASS) / len(labels)).log()
    start = features.new_zeros(classes, features.shape[1] + 1)
    loss, strength, scale = _cross_validate(standardized, labels, log_prior, start, folds)
    fitted = scale * _minimize(standardized, labels, log_prior, strength, start, iterations=2000)
    weight = fitted[:, :-1] / length
    return Regression(weight, fitted[:, -1] - weight @ mean + log_prior, strength, scale, loss)


def _cross_validate(
    features: Tensor, labels: Tensor, log_prior: Tensor, start: Tensor, folds: Tensor
) -> tuple[float, float, float]:
    """The chosen strength's held-out loss, the strength, and its scale.

    A weaker penalty must lower the loss by more than a standard error. The search ends once two in a row have not.
    """
    tried = folds.unique()[: 1 if len(labels) >= _MANY_IMAGES else None]
    # An image whose class the other folds lack says nothing about the penalty.
    scored = {fold: (folds == fold) & torch.isin(labels, labels[folds != fold]) for fold in tried.tolist()}
    fitted = {fold: start for fold, held in scored.items() if held.any()}
    if not fitted:
        return math.nan, *UNVALIDATED
    held_out_labels = torch.cat([labels[scored[fold]] for fold in fitted])

    def trial(strength: float) -> tuple[Tensor, float]:
        for fold, before in fitted.items():
            others = folds != fold
            fitted[fold] = _minimize(features[others], labels[others], log_prior, strength, before, iterations=100)
        logits = torch.cat([_logits(features[scored[fold]], parameters) for fold, parameters in fitted.items()])
        return _at_best_scale(logits, held_out_labels, log_prior)

    best, (best_losses, best_scale) = 0, trial(STRENGTHS[0])
    for place in range(1, len(STRENGTHS)):
        losses, scale = trial(STRENGTHS[place])
        gains = best_losses - losses
        if gains.mean() > gains.std(correction=0) / math.sqrt(len(gains)):
            best, best_losses, best_scale = place, losses, scale
        elif place == best + 2:
            break
    return float(best_losses.mean()), STRENGTHS[best], best_scale


def _at_best_scale(logits: Tensor, labels: Tensor, log_prior: Tensor) -> tuple[Tensor, float]:
    """Each image's loss under the multiple of the logits that gives the lowest mean, and that multiple.

    As in Platt's (1999) scaling, the labels are smoothed by one image's worth. Without that, and without any mistake,
    no scale would be too large.
    """

    def losses(log_scale: float) -> Tensor:
        scaled = logits * math.exp(log_scale) + log_prior
        return F.cross_entropy(scaled, labels, reduction="none", label_smoothing=1 / (len(labels) + 2))

    bounds = [math.log(scale) for scale in _SCALES]
    found = minimize_scalar(lambda x: float(losses(x).mean()), bounds=bounds, options={"xatol": 0.01})
    return losses(found.x), math.exp(found.x)


def _minimize(
    features: Tensor, labels: Tensor, log_prior: Tensor, strength: float, start: Tensor, iterations: int
) -> Tensor:
    """The parameters that minimize the objective: a row of weights for each class, and then its bias."""
    parameters = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [parameters], max_iter=iterations, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        squares = parameters[:, :-1].square().sum() + BIAS_PENALTY * parameters[:, -1].square().sum()
        total = _backward(strength / 2 * squares / len(labels))
        for rows, targets in zip(features.split(_ROWS_PER_PASS), labels.split(_ROWS_PER_PASS), strict=True):
            logits = _logits(rows, parameters) + log_prior
            total += _backward(F.cross_entropy(logits, targets, reduction="sum") / len(labels))
        return total

    optimizer.step(objective)
    return parameters.detach()


def _backward(term: Tensor) -> Tensor:
    term.backward()
    return term.detach()


def _logits(features: Tensor, parameters: Tensor) -> Tensor:
    return F.linear(features, parameters[:, :-1], parameters[:, -1])
