"""Focal loss (Lin et al., 2017): plugins=focal_loss.py loss=focal loss.gamma=1"""

import torch.nn.functional as F

import convsmith


@convsmith.register("loss")
def focal(step, gamma: float = 2.0):
    nll = F.cross_entropy(step.logits, step.targets, reduction="none", label_smoothing=step.label_smoothing)
    return (1 - (-nll).exp()) ** gamma * nll
