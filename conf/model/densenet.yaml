# Huang et al. (CVPR 2017).
name: densenet
kind: densenet
depth: 100
growth: 24  # the channels that each layer adds
bottleneck: false  # true is DenseNet-BC
compression: null  # 1, or 0.5 for BC
stem_width: null   # 16, or twice the growth for BC
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {cifar10: densenet_cifar, cifar100: densenet_cifar}
