"""Lion (Chen et al., 2023), from timm: plugins=lion.py optimizer=lion"""

from timm.optim import Lion

import convsmith


@convsmith.register("optimizer")
def lion(params, lr=3e-4, weight_decay: float = 0.1):
    return Lion(params, lr, weight_decay=weight_decay)
