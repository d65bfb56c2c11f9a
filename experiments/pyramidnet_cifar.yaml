# python -m src.run task=sweep experiment=pyramidnet_cifar
title: PyramidNets on CIFAR
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017). PyramidNets with a deviation are from the poster,
  and the others from the authors' repository, jhkim89/PyramidNet.
cost: 111 runs of 164 to 500 epochs on CIFAR
note: >-
  The other networks' errors are those that the poster quotes from their papers, and each runs with its own paper's
  recipe. Our stochastic depth drops a branch for each image, subsamples the shortcut and trains on 50,000 images; its
  paper drops it for the whole batch, average-pools and trains on 45,000.
authors: {precision: fp32}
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
    authors: {batchnorm_images: 32}
    series: cifar100 basic
    published: {top1_error: 23.12, deviation: 0.04}
  - name: cifar100-110-a84
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=84]
    authors: {batchnorm_images: 32}
    series: cifar100 basic
    published: {top1_error: 20.66, deviation: 0.4}
  - name: cifar100-110-a270
    overrides: [data=cifar100, model=pyramidnet, model.depth=110, model.alpha=270]
    authors: {batchnorm_images: 32}
    series: cifar100 basic
    published: {top1_error: 18.25, deviation: 0.1}
  - name: cifar100-bottleneck-164-a48
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=164, model.alpha=48]
    authors: {batchnorm_images: 32}
    series: cifar100 bottleneck
    published: {top1_error: 19.52}
  - name: cifar100-bottleneck-164-a84
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=164, model.alpha=84]
    authors: {batchnorm_images: 32}
    series: cifar100 bottleneck
    published: {top1_error: 18.32}
  - name: cifar100-bottleneck-164-a270
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=164, model.alpha=270]
    authors: {batchnorm_images: 32}
    series: cifar100 bottleneck
    published: {top1_error: 17.01, deviation: 0.39}
  - name: cifar100-bottleneck-200-a240
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=200, model.alpha=240]
    authors: {batchnorm_images: 32}
    series: cifar100 bottleneck
    published: {top1_error: 16.51}
  - name: cifar100-bottleneck-236-a220
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=236, model.alpha=220]
    authors: {batchnorm_images: 32}
    series: cifar100 bottleneck
    published: {top1_error: 16.37}
  - name: cifar100-bottleneck-272-a200
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.depth=272, model.alpha=200]
    authors: {batchnorm_images: 32}
    series: cifar100 bottleneck
    published: {top1_error: 16.35}
  - name: cifar10-resnet-110
    overrides: [data=cifar10, model=resnet]
    published: {top1_error: 6.43}
  - name: cifar10-resnet-1202
    overrides: [data=cifar10, model=resnet, model.depth=1202]
    published: {top1_error: 7.93}
  - name: cifar10-preact_resnet-164
    overrides: [data=cifar10, model=preact_resnet, model.depth=164, model.unit=bottleneck]
    published: {top1_error: 5.46}
  - name: cifar10-preact_resnet-1001
    overrides: [data=cifar10, model=preact_resnet, model.depth=1001, model.unit=bottleneck, recipe.batch_size=64]
    published: {top1_error: 4.62}
  - name: cifar10-stochastic_depth-110
    overrides: [data=cifar10, model=resnet, recipe=stochastic_depth]
    published: {top1_error: 5.23}
  - name: cifar10-stochastic_depth-1202
    overrides:
      [data=cifar10, model=resnet, model.depth=1202, recipe=stochastic_depth, recipe.epochs=300, recipe.warmup=0.033333333]
    published: {top1_error: 4.91}
  - name: cifar10-wide_resnet-40-4
    overrides: [data=cifar10, model=wide_resnet, model.depth=40, model.width=4]
    published: {top1_error: 4.97}
  - name: cifar10-wide_resnet-28-10
    overrides: [data=cifar10, model=wide_resnet]
    published: {top1_error: 4.17}
  - name: cifar10-densenet-100-k24
    overrides: [data=cifar10, model=densenet]
    published: {top1_error: 3.74}
  - name: cifar10-densenet_bc-190-k40
    overrides: [data=cifar10, model=densenet, model.depth=190, model.growth=40, model.bottleneck=true]
    published: {top1_error: 3.46}
  - name: cifar100-resnet-110
    overrides: [data=cifar100, model=resnet]
    published: {top1_error: 25.16}
  - name: cifar100-resnet-1001
    overrides: [data=cifar100, model=resnet, model.depth=1001, model.unit=bottleneck, model.shortcut=projection]
    published: {top1_error: 27.82}
  - name: cifar100-preact_resnet-164
    overrides: [data=cifar100, model=preact_resnet, model.depth=164, model.unit=bottleneck]
    published: {top1_error: 24.33}
  - name: cifar100-preact_resnet-1001
    overrides: [data=cifar100, model=preact_resnet, model.depth=1001, model.unit=bottleneck]
    published: {top1_error: 22.71}
  - name: cifar100-stochastic_depth-110
    overrides: [data=cifar100, model=resnet, recipe=stochastic_depth]
    published: {top1_error: 24.58}
  - name: cifar100-wide_resnet-40-4
    overrides: [data=cifar100, model=wide_resnet, model.depth=40, model.width=4]
    published: {top1_error: 22.89}
  - name: cifar100-wide_resnet-28-10
    overrides: [data=cifar100, model=wide_resnet]
    published: {top1_error: 20.5}
  - name: cifar100-densenet-100-k24
    overrides: [data=cifar100, model=densenet]
    published: {top1_error: 19.25}
  - name: cifar100-densenet_bc-190-k40
    overrides: [data=cifar100, model=densenet, model.depth=190, model.growth=40, model.bottleneck=true]
    published: {top1_error: 17.18}
