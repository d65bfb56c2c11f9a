root: null
test_size: null     # the side of evaluation images; image_size by default
val_fraction: 0.0   # the share of the training images held out for tuning
split_seed: 0       # decides held-out images, whatever the run's seed
workers: null       # loader processes per rank; the rank's cores by default, at most 16
