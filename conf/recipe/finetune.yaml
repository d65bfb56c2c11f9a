# Ours, for users' own photographs and a trained network: a linear probe, and then small steps for all the weights.
defaults:
  - retrain
  - override /optimizer@_global_.optimizer: adam_relative
  - _self_

name: finetune
epochs: 4
lr_images: 1500
fit_classifier: true
freeze_statistics: true
