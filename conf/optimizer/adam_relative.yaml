# recipe=finetune's. Its rate is in percent of each tensor's starting size, the root of its mean square.
name: adam_relative
kind: adam_relative
default_lr: 0.4  # of recipe.lr
default_weight_decay: 0.0
betas: [0.9, 0.999]
eps: 1.0e-8
least_size: 0.01  # for tensors that start near zero
