# Project checkpoint= onto the steerable basis.
name: compress
order: null   # a cap for all layers; k-1 by default
energy: null  # or the lowest order per layer that keeps this share, such as 0.9
sigma: null
batchnorm_images: 4096  # training images on which BatchNorm's statistics are estimated anew; 0 keeps the old
