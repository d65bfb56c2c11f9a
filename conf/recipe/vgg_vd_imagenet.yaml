# Table B of Kobayashi's supplement, for VGG-16 and VGG-19.
defaults: [vgg_f_imagenet, _self_]

name: vgg_vd_imagenet
batch_size: 64
