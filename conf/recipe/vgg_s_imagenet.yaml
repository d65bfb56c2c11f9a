# Table B of Kobayashi's supplement.
defaults: [vgg_f_imagenet, _self_]

name: vgg_s_imagenet
batch_size: 128
