# Table B of Kobayashi's supplement.
defaults: [_base, _self_]

name: resnet_imagenet
epochs: 90
batch_size: 256
nesterov: false
milestones: [0.333333333, 0.666666666]
crop: resized
