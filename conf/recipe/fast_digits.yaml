# For images that must not be mirrored, and are too small to shift.
defaults: [fast, _self_]

name: fast_digits
epochs: 10
schedule: linear
lr_steps: 1000
crop: none
flip: false
