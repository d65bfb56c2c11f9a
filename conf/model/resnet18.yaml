# On small images, with a 3×3 stem and no max-pool, as most papers use it.
name: resnet18
kind: original_resnet
depth: 18
widths: [64, 128, 256, 512]
unit: basic
shortcut: projection
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {cifar10: resnet18_cifar, cifar100: resnet18_cifar}
