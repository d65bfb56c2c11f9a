# He et al. (CVPR 2016), section 4.2.
name: resnet
kind: original_resnet
depth: 110       # 20, 32, 44, 56, 110 or 1202 in the paper
widths: [16, 32, 64]
unit: basic      # or bottleneck
shortcut: zeros  # the paper's option A; or projection
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {cifar10: resnet_cifar, cifar100: resnet_cifar}
