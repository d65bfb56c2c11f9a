# Image files anywhere under root, with their labels in a CSV file.
defaults: [_files, _self_]

name: table
kind: table
labels: null         # the table, from root
image_column: image  # file names, with or without folders and extension
label_column: label  # or a column of ones and zeros for each class, as [a,b]
split_column: auto   # train, val or test, or true and false under a heading like is_valid; null for none
group_column: auto   # one or more, such as patient_id: no group is on both sides of a split; null for none
combined_labels: false  # whether a cell such as a|b is a class of its own
encoding: null       # a code page such as cp1252; UTF-8 and UTF-16 need none
