# The PyramidNet authors' PyTorch version.
defaults: [_base, _self_]

name: pyramidnet_imagenet
epochs: 100
lr: 0.05
milestones: [0.3, 0.6, 0.9]
crop: resized
