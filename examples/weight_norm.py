"""Weight normalization (Salimans and Kingma, 2016): plugins=weight_norm.py surgery=weight_norm"""

from torch import nn

import convsmith


@convsmith.register("surgery")
def weight_norm(network):
    for layer in list(network.modules()):
        if type(layer) is nn.Conv2d:
            nn.utils.parametrizations.weight_norm(layer)
