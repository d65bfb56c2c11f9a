# He et al. (2016): 64,000 steps, which are 164 epochs. Their deep networks begin with 400 steps at a lower rate.
defaults: [_base, _self_]

name: resnet_cifar
epochs: 164
nesterov: false
warmup: 0.00625
