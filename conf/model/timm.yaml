defaults:
  - override /head@_global_.head: own

name: timm
kind: timm
arch: resnet18
args: {}  # further arguments of the model, as in +model.args.drop_path_rate=0.1
input_size: 224
recipes: {}
