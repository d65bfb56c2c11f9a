# python -m src.run task=sweep experiment=pyramidnet_shakedrop
title: PyramidNet-272 with ShakeDrop
source: >-
  kakaobrain/fast-autoaugment.
cost: 6 runs of 1,800 epochs on CIFAR
note: >-
  AutoAugment is torchvision's CIFAR-10 policy, followed by Cutout.
authors: {precision: fp32}
seeds: [0]
overrides: [model=pyramidnet_bottleneck, model.depth=272, model.alpha=200, recipe=shakedrop]
rows:
  - name: cifar10-plain
    overrides: [data=cifar10, recipe.cutout=0]
    published: {top1_error: 2.7}
  - name: cifar10-cutout
    overrides: [data=cifar10]
    published: {top1_error: 2.3}
  - name: cifar10-autoaugment
    overrides: [data=cifar10, recipe.policy=autoaugment_cifar10]
    published: {top1_error: 1.5}
  - name: cifar100-plain
    overrides: [data=cifar100, recipe.cutout=0]
    published: {top1_error: 14.0}
  - name: cifar100-cutout
    overrides: [data=cifar100]
    published: {top1_error: 12.2}
  - name: cifar100-autoaugment
    overrides: [data=cifar100, recipe.policy=autoaugment_cifar10]
    published: {top1_error: 10.7}
