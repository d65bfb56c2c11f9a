# Table C of Kobayashi's supplement. `extra` pads the right and bottom only.
defaults:
  - override /head@_global_.head: fc

name: vgg_f
kind: plain
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {imagenet: vgg_f_imagenet}
layers:
  - {conv: 11, channels: 64, stride: 4, padding: 0}
  - {pool: 3, stride: 2, extra: 1}
  - {conv: 5, channels: 256}
  - {pool: 3, stride: 2}
  - {conv: 3, channels: 256, repeat: 3}
  - {pool: 3, stride: 2}
