"""The pre-activation ResNet as its authors built it (He et al., ECCV 2016), and the Wide ResNet (Zagoruyko and
Komodakis, 2016). Where a unit changes the map's shape, its shortcut projects the pre-activated input.
"""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from convsmith.core.messages import UserError
from convsmith.layers.blocks import bare_conv, bn_relu, imagenet_stem
from convsmith.layers.foreign import is_foreign
from convsmith.models.backbone import ResidualNet, ResidualUnit, registered_branch, units_per_stage
from convsmith.models.configs import ResidualConfig, WideResNetConfig
from convsmith.models.spec import NetworkSpec


def _branch(in_channels: int, width: int, stride: int, bottleneck: bool, dropout: float) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    layers["conv1"] = bare_conv(in_channels, width, 1) if bottleneck else bare_conv(in_channels, width, 3, stride)
    layers["act2"] = bn_relu(width)
    if dropout:
        layers["dropout"] = nn.Dropout(dropout)
    layers["conv2"] = bare_conv(width, width, 3, stride if bottleneck else 1)
    if bottleneck:
        layers["act3"] = bn_relu(width)
        layers["conv3"] = bare_conv(width, 4 * width, 1)
    return nn.Sequential(layers)


class PreActUnit(ResidualUnit):
    """A registered branch gets the unit's input as it is, as it does in every other network."""

    def __init__(
        self, config: ResidualConfig, bottleneck: bool, dropout: float, in_channels: int, width: int, stride: int
    ) -> None:
        super().__init__(in_channels, 4 * width if bottleneck else width, stride)
        projects = stride > 1 or in_channels != self.out_channels
        branch = registered_branch(config, in_channels, self.out_channels, stride)
        self.preactivation = bn_relu(in_channels) if projects or branch is None else nn.Identity()
        self.branch = _branch(in_channels, width, stride, bottleneck, dropout) if branch is None else branch
        self.projection = bare_conv(in_channels, self.out_channels, 1, stride) if projects else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.preactivation(x)
        shortcut = x if self.projection is None else self.projection(activated)
        if self.deleted:
            return shortcut
        return shortcut + self.noise(self.branch(x if is_foreign(self.branch) else activated))


class PreActResNet(ResidualNet):
    def __init__(
        self, config: ResidualConfig, widths: Sequence[Sequence[int]], small: bool, bottleneck: bool, dropout: float = 0
    ) -> None:
        width = config.scaled(16 if small else 64)
        stem = nn.Sequential(OrderedDict(conv=bare_conv(3, width, 3))) if small else imagenet_stem(width)
        super().__init__(stem, width, 1 if small else 4)
        self.add_stages(widths, partial(PreActUnit, config, bottleneck, dropout))
        self.tail = bn_relu(self.out_channels)


class WideResNet(PreActResNet):
    zero_linear_bias = True

    def __init__(self, config: WideResNetConfig, spec: NetworkSpec) -> None:
        if config.dropout and config.registered_unit:
            raise UserError("model.dropout lies inside our own units. Set it to 0, and put it into yours.")
        bottleneck = config.unit == "bottleneck"
        count = units_per_stage(config.depth, 3 if bottleneck else 2, 4, "these Wide ResNets")
        widths = [[config.scaled(base * config.width)] * count for base in (16, 32, 64)]
        super().__init__(config, widths, spec.small, bottleneck, config.dropout)
