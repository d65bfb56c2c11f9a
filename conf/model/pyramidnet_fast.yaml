# Ours, for small images in little time. It has one form, and the keys of pyramidnet.yaml.
name: pyramidnet_fast
kind: pyramidnet_fast
depth: 8
unit: basic
growth: multiplicative
alpha: 12
parameters: null
first_relu: true
final_bn: true
first_noise: 0.5  # the first layer starts as the identity plus this much of PyTorch's random values
fixed_stem: true  # the stem learns nothing, so no gradient goes back to it
shortcut: identity_zeros
input_size: 32
form: null
recipes: {digits: fast_digits, other: fast}
