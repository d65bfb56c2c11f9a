# For images that must not be mirrored, and are too small to shift.
defaults: [fast, _self_]

name: fast_digits
crop: none
flip: false
