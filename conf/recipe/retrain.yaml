# Ours, for users' own photographs and a trained network that gets new layers or another optimizer.
defaults: [folder, _self_]

name: retrain
epochs: 10
lr: 0.1
clip_grad_norm: 1.0  # pretrained networks differ widely in the size of their gradients
least_area: 0.5
statistics_images: 0
