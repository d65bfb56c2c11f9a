# The long recipe of kakaobrain/fast-autoaugment, made for depth 272 and alpha 200.
defaults: [_base, _self_]

name: shakedrop
epochs: 1800
batch_size: 64
lr: 0.05
weight_decay: 5.0e-5
decay_bn_and_bias: outside_units
clip_grad_norm: 5.0
schedule: cosine
warmup: 0.002777778  # 5 epochs of 1800
shakedrop: 0.5
cutout: 16
