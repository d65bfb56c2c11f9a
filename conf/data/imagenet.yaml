defaults: [folder, _self_]

name: imagenet
recipe: resnet_imagenet
root: data/imagenet
upright: false  # published figures take the pixels as they are stored
fit: crop
test_fraction: null
class_names: ilsvrc2012
official_counts: [1000, 1281167, 50000]
