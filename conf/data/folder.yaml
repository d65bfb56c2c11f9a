defaults: [_base, _self_]

name: folder
kind: folders
recipe: folder
image_size: ${model.input_size}
num_classes: 1000   # for tasks that read no data; the others count the class folders
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
test_crop: 0.875
official_counts: null  # classes, training and test images; other counts are recorded as a departure
test_fraction: 0.2  # held out of each class where there is no val/; null requires val/
layout: auto        # classes takes every folder in the root as a class
train_folder: null  # name the splits where their names do not tell
val_folder: null
test_folder: null
ignore: []          # folders in the root that are neither
