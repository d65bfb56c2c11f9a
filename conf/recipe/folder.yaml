# Ours, for users' own photographs.
defaults: [_base, _self_]

name: folder
epochs: 30
batch_size: 32
lr: 0.01
decay_bn_and_bias: false
schedule: cosine
warmup: 0.1
crop: shift  # a mirror image, a part or another shape may be of another class
flip: false
statistics_images: 8000
