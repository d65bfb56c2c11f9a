# Table C of Kobayashi's supplement. `extra` pads the right and bottom only.
defaults:
  - override /head@_global_.head: fc

name: vgg_m
kind: plain
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {imagenet: vgg_m_imagenet}
layers:
  - {conv: 7, channels: 96, stride: 2, padding: 0}
  - {pool: 3, stride: 2}
  - {conv: 5, channels: 256, stride: 2, padding: 1}
  - {pool: 3, stride: 2, extra: 1}
  - {conv: 3, channels: 512, repeat: 3}
  - {pool: 3, stride: 2}
