defaults: [_files, _self_]

name: folder
kind: folders
official_counts: null  # classes, training and test images; other counts are recorded as a departure
layout: auto        # classes takes every folder in the root as a class; leaves, each that holds images itself
train_folder: null  # name the splits where their names do not tell
val_folder: null
test_folder: null
ignore: []          # folders and files to leave out, by names or patterns, at any depth
keep: []            # those to take although they look like masks, initials or unlabelled images
