# Ours. A mirrored digit is another sign, so nothing is flipped.
defaults: [_base, _self_]

name: digits
epochs: 10
batch_size: 64
lr: 0.05
schedule: cosine
warmup: 0.1
crop: none
flip: false
statistics_images: 8000
