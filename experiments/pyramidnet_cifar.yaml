# python -m src.run task=sweep experiment=pyramidnet_cifar
title: PyramidNets on CIFAR
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017). Rows with a deviation are from the poster, and the
  others from the authors' repository, jhkim89/PyramidNet.
cost: 54 runs of 300 epochs on CIFAR
seeds: [0, 1, 2]
rows:
  - name: cifar10-110-a48
    overrides: [data=cifar10, model=pyramidnet, model.depth=110, model.alpha=48]
    series: cifar10 basic
    published: {top1_error: 4.58, deviation: 0.06}
  - name: cifar10-110-a84
    overrides: [data=cifar10, model=pyramidnet, model.depth=110, model.alpha=84]
    series: cifar10 basic
    published: {top1_error: 4.26, deviation: 0.23}
  - name: cifar10-110-a270
    overrides: [data=cifar10, model=pyramidnet, model.depth=110, model.alpha=270]
    series: cifar10 basic
    published: {top1_error: 3.73, deviation: 0.04}
  - name: cifar10-bottleneck-164-a48
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.depth=164, model.alpha=48]
    series: cifar10 bottleneck
    published: {top1_error: 4.21}
  - name: cifar10-bottleneck-164-a84
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.depth=164, model.alpha=84]
    series: cifar10 bottleneck
    published: {top1_error: 3.96}
  - name: cifar10-bottleneck-164-a270
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.depth=164, model.alpha=270]
    series: cifar10 bottleneck
    published: {top1_error: 3.48, deviation: 0.2}
  - name: cifar10-bottleneck-200-a240
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.depth=200, model.alpha=240]
    series: cifar10 bottleneck
    published: {top1_error: 3.44}
  - name: cifar10-bottleneck-236-a220
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.depth=236, model.alpha=220]
    series: cifar10 bottleneck
    published: {top1_error: 3.4}
  - name: cifar10-bottleneck-272-a200
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.depth=272, model.alpha=200]
    series: cifar10 bottleneck
    published: {top1_error: 3.31}
  - name: cifar100-110-a48
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=48]
    series: cifar100 basic
    published: {top1_error: 23.12, deviation: 0.04}
  - name: cifar100-110-a84
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=84]
    series: cifar100 basic
    published: {top1_error: 20.66, deviation: 0.4}
  - name: cifar100-110-a270
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=270]
    series: cifar100 basic
    published: {top1_error: 18.25, deviation: 0.1}
  - name: cifar100-bottleneck-164-a48
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=164, model.alpha=48]
    series: cifar100 bottleneck
    published: {top1_error: 19.52}
  - name: cifar100-bottleneck-164-a84
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=164, model.alpha=84]
    series: cifar100 bottleneck
    published: {top1_error: 18.32}
  - name: cifar100-bottleneck-164-a270
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=164, model.alpha=270]
    series: cifar100 bottleneck
    published: {top1_error: 17.01, deviation: 0.39}
  - name: cifar100-bottleneck-200-a240
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=200, model.alpha=240]
    series: cifar100 bottleneck
    published: {top1_error: 16.51}
  - name: cifar100-bottleneck-236-a220
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=236, model.alpha=220]
    series: cifar100 bottleneck
    published: {top1_error: 16.37}
  - name: cifar100-bottleneck-272-a200
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=272, model.alpha=200]
    series: cifar100 bottleneck
    published: {top1_error: 16.35}
