# Ours, for users' own photographs and a network that has been trained before.
defaults: [folder, _self_]

name: finetune
epochs: 10
lr: 0.1
clip_grad_norm: 1.0  # pretrained networks differ widely in the size of their gradients
least_area: 0.5
statistics_images: 0
