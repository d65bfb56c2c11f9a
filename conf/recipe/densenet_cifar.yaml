# Huang et al. (2017).
defaults: [_base, _self_]

name: densenet_cifar
batch_size: 64
