# What folder and table share.
defaults: [_base, _self_]

recipe: folder
image_size: ${model.input_size}  # the side of training images
num_classes: 1000   # for tasks that read no data; the others count the classes
mean: [123.675, 116.28, 103.53]  # on the scale of pixels, 0 to 255
std: [58.395, 57.12, 57.375]
test_crop: 0.875
test_fraction: 0.2  # held out of each class where there are no test images; null requires some
fit: auto
