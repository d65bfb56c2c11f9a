# The Wide ResNet's with black padding, as DeVries and Taylor (2017) train ResNet-18.
defaults: [wide_resnet_cifar, _self_]

name: resnet18_cifar
crop: pad
