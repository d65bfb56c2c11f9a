root: null
test_size: null       # the side of evaluation images; image_size by default
extra_test_sizes: []  # further sides, evaluated once at the end
test_crop: 1.0        # the centre crop's share of the short side
class_names: null     # readable names, by label; the data's own by default
val_fraction: 0.0     # the share of the training images held out for tuning
split_seed: 0         # decides held-out images, whatever the run's seed
upright: true         # apply the EXIF orientation of image files
workers: null         # loader processes per rank; the rank's cores by default, at most 16
