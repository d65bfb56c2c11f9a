"""A first layer that decorrelates neighbouring pixels, and needs no data to do so."""

import torch
import torch.nn.functional as F
from torch import nn

WHITENED_CHANNELS = 24


class PatchComponents(nn.Conv2d):
    """Fixed 2×2 filters: Haar's four patterns in brightness and two opponent colours, and their negatives.

    In photographs these are close to a patch's principal components, so a BatchNorm after them whitens it. With both
    signs, a rectifier after that loses nothing.
    """

    def __init__(self) -> None:
        super().__init__(3, WHITENED_CHANNELS, 2, padding="same", padding_mode="replicate", bias=False)
        haar = F.normalize(torch.tensor([[1.0, 1], [1, -1]]))
        colors = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
        filters = torch.einsum("ac,bh,dw->abdchw", colors, haar, haar).reshape(12, 3, 2, 2)
        del self.weight
        self.register_buffer("weight", torch.cat([filters, -filters]))
