# python -m src.run task=sweep experiment=pyramidnet_vs_resnet
title: PyramidNet against the pre-activation ResNet
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017), the poster's curves of training loss and test error,
  at depth 110.
cost: 12 runs of 300 epochs on CIFAR
authors: {precision: fp32}
seeds: [0, 1, 2]
rows:
  - name: cifar10-preact_resnet
    overrides: [data=cifar10, model=preact_resnet]
    published: {top1_error: 5.82}
  - name: cifar10-pyramidnet
    overrides: [data=cifar10, model=pyramidnet]
    baseline: cifar10-preact_resnet
    published: {top1_error: 4.58, deviation: 0.06}
  - name: cifar100-preact_resnet
    overrides: [data=cifar100, model=preact_resnet]
    published: {top1_error: 25.06}
  - name: cifar100-pyramidnet
    overrides: [data=cifar100, model=pyramidnet]
    baseline: cifar100-preact_resnet
    authors: {batchnorm_images: 32}
    published: {top1_error: 23.12, deviation: 0.04}
