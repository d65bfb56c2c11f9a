# Ours, for the networks that their paper trains on ImageNet only.
defaults: [_base, _self_]

name: cifar
epochs: 200
lr: 0.05
weight_decay: 5.0e-4
decay_bn_and_bias: false
schedule: cosine
warmup: 0.025
padding: ${safe_shift:4}
flip: ${safe_flip:}
statistics_images: 8000
