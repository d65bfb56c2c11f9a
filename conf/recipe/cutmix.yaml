# The PyramidNet recipe of clovaai/CutMix-PyTorch, made for depth 200 and alpha 240 on CIFAR-100.
defaults: [_base, _self_]

name: cutmix
batch_size: 64
lr: 0.25
cutmix: 1.0
mix_probability: 0.5
