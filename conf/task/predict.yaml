# Classify the image or folder input= with checkpoint=.
name: predict
top: 5  # classes per image
