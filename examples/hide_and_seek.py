"""Hide-and-Seek (Singh and Lee, 2017): plugins=hide_and_seek.py augment=hide_and_seek augment.grid=4"""

import torch
import torch.nn.functional as F

import convsmith


@convsmith.register("augment")
def hide_and_seek(images, targets, grid: int = 4, probability: float = 0.25):
    shown = torch.rand(len(images), 1, grid, grid, device=images.device) >= probability
    return images * F.interpolate(shown.float(), images.shape[2:]), targets  # zero is the mean colour
