# Han, Kim and Kim (2017).
defaults: [pyramidnet_cifar10, _self_]

name: pyramidnet_cifar100
lr: 0.5
