defaults: [_base, _self_]

name: cifar10
kind: cifar
recipe: cifar
root: data
image_size: 32
num_classes: 10
mean: [125.3, 123.0, 113.9]
std: [63.0, 62.1, 66.7]
edition: cifar-10
url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz  # if it is not typed, Hugging Face's copy comes first
md5: c58f30108f718f92721af3b95e74349a
class_names: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
