# Classify the images or folders of input= with checkpoint=.
name: predict
top: 5           # classes per image
heatmaps: false  # draw what speaks for each image's class; for a BoW head, also each class's words
