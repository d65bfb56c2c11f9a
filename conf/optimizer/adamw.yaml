name: adamw
kind: adamw
default_lr: 0.001  # of recipe.lr
default_weight_decay: 0.05
betas: [0.9, 0.999]
eps: 1.0e-8
