# szagoruyko/wide-residual-networks.
defaults: [_base, _self_]

name: wide_resnet_cifar
epochs: 200
weight_decay: 5.0e-4
milestones: [0.3, 0.6, 0.8]
decay: 0.2
crop: reflect
