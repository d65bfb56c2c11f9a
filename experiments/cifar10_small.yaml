# python -m src.run task=sweep experiment=cifar10_small
title: Small PyramidNets on CIFAR-10
source: >-
  Ours, sized for a CPU.
cost: 6 runs of 2 epochs, a few minutes each on one core
note: >-
  These are two-epoch runs of eight-layer networks. They show the machinery, and say little about which design is
  better.
seeds: [0, 1]
overrides: [data=cifar10, model.depth=8, recipe.epochs=2]
rows:
  - name: additive
    overrides: [model=pyramidnet, model.alpha=24]
  - name: multiplicative
    overrides: [model=pyramidnet_mul, model.alpha=2.55]
  - name: steerable
    overrides: [model=pyramidnet, model.alpha=24, conv=steerable]
