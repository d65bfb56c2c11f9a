# The classifier that timm's or torchvision's model comes with.
name: own
kind: own
