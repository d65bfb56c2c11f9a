# Ours: the lowest CIFAR error in few epochs. docs/recipes.md says how it was tuned.
defaults: [_base, _self_]

name: fast
epochs: 10
batch_size: 64
lr: 0.3
weight_decay: 5.0e-4
decay_bn_and_bias: false
schedule: cosine
warmup: 0.15
padding: 2
