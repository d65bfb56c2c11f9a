# Huang et al. (2016), for model=resnet.
defaults: [_base, _self_]

name: stochastic_depth
epochs: 500
stochastic_depth: 0.5
