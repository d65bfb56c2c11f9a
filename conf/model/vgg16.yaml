# Table E of Kobayashi's supplement.
defaults:
  - override /head@_global_.head: fc

name: vgg16
kind: plain
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {imagenet: vgg_vd_imagenet}
layers:
  - {conv: 3, channels: 64, repeat: 2}
  - {pool: 2, stride: 2}
  - {conv: 3, channels: 128, repeat: 2}
  - {pool: 2, stride: 2}
  - {conv: 3, channels: 256, repeat: 3}
  - {pool: 2, stride: 2}
  - {conv: 3, channels: 512, repeat: 3}
  - {pool: 2, stride: 2}
  - {conv: 3, channels: 512, repeat: 3}
  - {pool: 2, stride: 2}
