# python -m src.run task=sweep experiment=pyramidnet_growth
title: Additive against multiplicative growth
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017), with the errors of the authors' repository,
  jhkim89/PyramidNet.
cost: 36 runs of 300 epochs on CIFAR
note: >-
  The authors' values of α pair the two rules at about equal numbers of parameters.
authors: {precision: fp32}
seeds: [0, 1, 2]
rows:
  - name: cifar10-additive-110-a48
    overrides: [data=cifar10, model=pyramidnet, model.depth=110, model.alpha=48]
    series: cifar10 additive
    published: {top1_error: 4.62}
  - name: cifar10-additive-110-a84
    overrides: [data=cifar10, model=pyramidnet, model.depth=110, model.alpha=84]
    series: cifar10 additive
    published: {top1_error: 4.27}
  - name: cifar10-additive-110-a270
    overrides: [data=cifar10, model=pyramidnet, model.depth=110, model.alpha=270]
    series: cifar10 additive
    published: {top1_error: 3.73}
  - name: cifar10-multiplicative-110-a4.75
    overrides: [data=cifar10, model=pyramidnet_mul, model.depth=110, model.alpha=4.75]
    baseline: cifar10-additive-110-a48
    series: cifar10 multiplicative
    published: {top1_error: 4.62}
  - name: cifar10-multiplicative-110-a8
    overrides: [data=cifar10, model=pyramidnet_mul, model.depth=110, model.alpha=8]
    baseline: cifar10-additive-110-a84
    series: cifar10 multiplicative
    published: {top1_error: 4.5}
  - name: cifar10-multiplicative-110-a27
    overrides: [data=cifar10, model=pyramidnet_mul, model.depth=110, model.alpha=27]
    baseline: cifar10-additive-110-a270
    series: cifar10 multiplicative
    published: {top1_error: 4.06}
  - name: cifar100-additive-110-a48
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=48]
    authors: {batchnorm_images: 32}
    series: cifar100 additive
    published: {top1_error: 23.31}
  - name: cifar100-additive-110-a84
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=84]
    authors: {batchnorm_images: 32}
    series: cifar100 additive
    published: {top1_error: 20.21}
  - name: cifar100-additive-110-a270
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=270]
    authors: {batchnorm_images: 32}
    series: cifar100 additive
    published: {top1_error: 18.25}
  - name: cifar100-multiplicative-110-a4.75
    overrides: [data=cifar100, model=pyramidnet_mul, model.depth=110, model.alpha=4.75]
    baseline: cifar100-additive-110-a48
    authors: {batchnorm_images: 32}
    series: cifar100 multiplicative
    published: {top1_error: 23.16}
  - name: cifar100-multiplicative-110-a8
    overrides: [data=cifar100, model=pyramidnet_mul, model.depth=110, model.alpha=8]
    baseline: cifar100-additive-110-a84
    authors: {batchnorm_images: 32}
    series: cifar100 multiplicative
    published: {top1_error: 20.94}
  - name: cifar100-multiplicative-110-a27
    overrides: [data=cifar100, model=pyramidnet_mul, model.depth=110, model.alpha=27]
    baseline: cifar100-additive-110-a270
    authors: {batchnorm_images: 32}
    series: cifar100 multiplicative
    published: {top1_error: 18.79}
