# Table L of Kobayashi's supplement. A path is [kernel size, share of the stage's width].
defaults:
  - override /conv@_global_.conv: steerable
  - override /head@_global_.head: bow_resnet

name: resnet50_h
kind: resnet
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {imagenet: resnet_imagenet}
concatenate_last: true
stages:
  - {units: 3, width: 64, paths: [[3, 1], [5, 1]]}
  - {units: 4, width: 128, paths: [[3, 1], [5, 1]]}
  - {units: 6, width: 256, paths: [[3, 1], [5, 1]]}
