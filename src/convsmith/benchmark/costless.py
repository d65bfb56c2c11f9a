"""A plugin with a network that costs nothing. All the time of its runs is the framework's."""

from torch import Tensor, nn

import convsmith


@convsmith.register("model")
class Costless(nn.Module):
    """A 1×1 convolution of each image's first pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x[:, :, :1, :1])
