# by_size picks its first value for the small form, which images of up to 64 pixels get, and its second for the large.
name: pyramidnet
kind: pyramidnet
depth: ${by_size:110,34}     # 6n+2 for basic units and 9n+2 for bottlenecks; on large images 18, 34, 50, 101, 152 or 200
unit: ${by_size:basic,null}  # basic, bottleneck or your own, in any residual network; null follows the depth
growth: additive             # additive, multiplicative or stagewise
alpha: ${by_size:48,448}     # the total growth
parameters: null             # a budget, in any of our networks
first_relu: false            # a ReLU after a unit's first BatchNorm
final_bn: true               # a BatchNorm at its end
shortcut: identity_zeros     # or identity_projection, projection_zeros, projection
input_size: 224              # the default size of images from files
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {cifar10: pyramidnet_cifar10, cifar100: pyramidnet_cifar100, imagenet: pyramidnet_imagenet}
