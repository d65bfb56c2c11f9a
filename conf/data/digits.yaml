defaults: [_base, _self_]

name: digits
kind: digits
recipe: digits
image_size: 8
num_classes: 10
mean: [77.9, 77.9, 77.9]
std: [95.9, 95.9, 95.9]
