root: null            # where the images are
test_size: null       # the side of evaluation images; image_size by default
extra_test_sizes: []  # further sides, evaluated once at the end
test_crop: 1.0        # the centre crop's share of the short side
test_views: 1         # 2 adds the mirror image, 6 also shifts of a pixel; not in ONNX or load_model
interpolation: bilinear  # bicubic, lanczos or nearest
fit: crop             # crop, pad, squash, squash_and_crop, or auto: pad if most images are over twice as long as wide
auto_fit: null        # what auto chose; training fills it in
class_names: null     # readable names, by label; the data's own by default
val_fraction: 0.0     # the share of the training images held out for tuning; auto: 0.1, or the data's own
train_fraction: 1.0   # the share of each class that trains; a smaller one lies inside each larger
folds: null           # cross-validation: a fold is the test set, or the validation set if the data has its own test images
fold: 0               # which of them, from 0
split_seed: 0         # decides held-out images, whatever the run's seed
upright: true         # apply the EXIF orientation of image files
workers: null         # loader processes per rank; the rank's cores by default, at most 16
bit_depth: null       # the bits that 16- and 32-bit files use, such as 12; all 16 by default
near_copies: true     # re-encoded and resized copies stay on one side of a split; false: identical files alone
class_order: null     # text or number: how the trainer of weights without class names sorted the classes
max_unreadable: 0.01  # the share of unreadable training images at which a run stops
