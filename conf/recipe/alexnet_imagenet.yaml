# Table B of Kobayashi's supplement.
defaults: [vgg_f_imagenet, _self_]

name: alexnet_imagenet
crop_fraction: 0.88671875  # 227 of 256
