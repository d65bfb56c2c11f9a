# recipe=fast's. Its rate is the share of its length by which a matrix moves in one step.
name: muon_normalized
kind: muon_normalized
default_lr: 0.1  # of recipe.lr
default_weight_decay: 0.0
momentum: 0.7
steps: 4              # of Newton and Schulz's iteration
betas: [0.9, 0.99]    # of the Adam that takes the rest
vector_rate: 0.6      # gains and biases get this multiple of the rate
classifier_rate: 15.0  # and the classifier this one, divided by its number of inputs
widest: 1024  # a matrix whose shorter side is longer takes Adam's step; null for no limit
