# Han, Kim and Kim (2017). The keys of _base.yaml hold this recipe's values.
defaults: [_base, _self_]

name: pyramidnet_cifar10
