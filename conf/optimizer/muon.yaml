# Updates are scaled to the size of AdamW's, so one rate serves the filters and the rest.
name: muon
kind: muon
default_lr: 0.01  # of recipe.lr
default_weight_decay: 0.05
momentum: 0.95
nesterov: true      # for the filters and for the rest
steps: 5            # of Newton and Schulz's iteration
betas: [0.9, 0.95]  # of the AdamW that takes all but the convolutions
widest: 1024  # a matrix whose shorter side is longer takes Adam's step; null for no limit
