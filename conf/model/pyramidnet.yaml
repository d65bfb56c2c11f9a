# by_size picks its first value for the small form, which images of up to 64 pixels get, and its second for the large.
name: pyramidnet
kind: pyramidnet
depth: ${by_size:110,34}
unit: ${by_size:basic,null}  # basic or bottleneck; null follows the depth
growth: additive             # additive, multiplicative or stagewise
alpha: ${by_size:48,448}
parameters: null             # a budget that alpha is solved for
first_relu: false
final_bn: true
shortcut: identity_zeros     # or identity_projection, projection_zeros, projection
input_size: 224
form: null  # small or large; by the image size, or as the checkpoint has it
recipes: {cifar10: pyramidnet_cifar10, cifar100: pyramidnet_cifar100, imagenet: pyramidnet_imagenet}
