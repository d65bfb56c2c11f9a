# Table B of Kobayashi's supplement: the rate is 10^(-(16+3t)/19) in epoch t = 1 to 20.
defaults: [_base, _self_]

name: vgg_f_imagenet
epochs: 20
batch_size: 256
nesterov: false
weight_decay: 5.0e-4
decay_bn_and_bias: false
schedule: geometric
decay: 0.001
crop: aspect
