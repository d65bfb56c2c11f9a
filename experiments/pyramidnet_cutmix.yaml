# python -m src.run task=sweep experiment=pyramidnet_cutmix
title: CutMix on PyramidNet-200
source: >-
  clovaai/CutMix-PyTorch, CIFAR-100, which reports the best epoch.
cost: 12 runs of 300 epochs on CIFAR
note: >-
  Mixup's setting (β = 1, on every batch) is our choice. CutMix's errors are the means of its three runs; the
  14.23 that is often quoted is the best of them.
authors: {precision: fp32}
seeds: [0, 1, 2]
baseline: plain
overrides: [model=pyramidnet_bottleneck, model.depth=200, model.alpha=240, data=cifar100, recipe=cutmix]
rows:
  - name: plain
    overrides: [recipe.cutmix=0]
    published: {top1_error: 16.45, best_epoch: true}
  - name: mixup
    overrides: [recipe.cutmix=0, recipe.mixup=1, recipe.mix_probability=1]
    published: {top1_error: 15.63, best_epoch: true}
  - name: cutmix
    overrides: []
    published: {top1_error: 14.47, best_epoch: true}
    published_last_epoch: {top1_error: 15.07}
  - name: shakedrop-cutmix
    overrides: [recipe.shakedrop=0.5]
    published: {top1_error: 13.81, best_epoch: true}
