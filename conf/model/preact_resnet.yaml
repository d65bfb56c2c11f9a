defaults: [pyramidnet, _self_]

name: preact_resnet
growth: stagewise
alpha: null
first_relu: true
final_bn: false
# With basic units it is the baseline of the PyramidNet paper. With bottlenecks on small images it is He et al.'s own.
shortcut: ${by_size:${by_unit:identity_zeros,preactivated},identity_zeros}
recipes:
  cifar10: ${by_unit:pyramidnet_cifar10,resnet_cifar}
  cifar100: ${by_unit:pyramidnet_cifar100,resnet_cifar}
