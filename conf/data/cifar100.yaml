defaults: [cifar10, _self_]

name: cifar100
num_classes: 100
mean: [129.3, 124.1, 112.4]
std: [68.2, 65.4, 70.4]
edition: cifar-100
url: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
md5: eb9058c3a382ffc7106e4002c42a8d85
