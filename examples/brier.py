"""The Brier score (Brier, 1950): plugins=brier.py metrics=[brier]"""

import torch.nn.functional as F

import convsmith


@convsmith.register("metric")
def brier(logits, labels):
    return (logits.softmax(1) - F.one_hot(labels, logits.shape[1])).square().sum(1).mean()
