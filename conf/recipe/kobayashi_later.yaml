# Kobayashi's PyTorch runs (tk1980/LargeMarginInSoftmax), which gave the only published errors of his networks.
defaults: [_base, _self_]

name: kobayashi_later
epochs: 120
batch_size: 256
nesterov: false
milestones: [0.25, 0.5, 0.75]
crop: resized
color_jitter: 0.4
lighting: 0.1
