# Image files anywhere under root, with their labels in a CSV file.
defaults: [_files, _self_]

name: table
kind: table
labels: null         # the table, from root
image_column: image  # file names, with or without folders and extension
label_column: label
split_column: null   # train, val or test
group_column: null   # a patient, camera or sender: no group is on both sides of a split
encoding: null       # a code page such as cp1252; UTF-8 and UTF-16 need none
