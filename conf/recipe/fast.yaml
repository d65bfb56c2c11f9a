# Ours: the lowest error on small images in few epochs.
defaults:
  - _base
  - override /optimizer@_global_.optimizer: muon_normalized
  - _self_

name: fast
epochs: 12
batch_size: ${by_data:256,128}  # CIFAR and ImageNet have enough images for the larger one; your own may not
weight_decay: 5.0e-4
decay_bn_and_bias: false
schedule: level_linear
warmup: 0.03
lr_steps: 500
crop: reflect
padding: ${safe_shift:2}
flip: ${safe_flip:}
alternate_flips: true
sizes: [0.5, 0.75, 1.0]
mirror_filters: true
label_smoothing: 0.1
statistics_images: 8000
