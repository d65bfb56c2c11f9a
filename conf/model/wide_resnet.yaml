# Zagoruyko and Komodakis (2016).
name: wide_resnet
kind: wide_resnet
depth: 28
width: 10
dropout: 0.0
init: fan_in  # as the authors'; or fan_out
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {cifar10: wide_resnet_cifar, cifar100: wide_resnet_cifar}
