# Table C of Kobayashi's supplement. `extra` pads the right and bottom only.
defaults:
  - override /head@_global_.head: fc

name: alexnet
kind: plain
input_size: 227
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {imagenet: alexnet_imagenet}
layers:
  - {conv: 11, channels: 96, stride: 4, padding: 0}
  - {pool: 3, stride: 2}
  - {conv: 5, channels: 256, groups: 2}
  - {pool: 3, stride: 2}
  - {conv: 3, channels: 384}
  - {conv: 3, channels: 384, groups: 2}
  - {conv: 3, channels: 256, groups: 2}
  - {pool: 3, stride: 2}
