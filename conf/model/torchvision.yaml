defaults:
  - override /head@_global_.head: own

name: torchvision
kind: torchvision
arch: resnet18
args: {}  # further arguments of the model, as in +model.args.dropout=0.1
input_size: 224
recipes: {}
