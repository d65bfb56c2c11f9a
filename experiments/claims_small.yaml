# python -m src.run task=sweep experiment=claims_small task.parallel=2
title: The papers' claims at small scale
source: >-
  Ours, sized for a CPU.
cost: 24 runs of 2 epochs, about six minutes each on one core
note: >-
  Eight layers and two epochs favour whatever learns quickly, where the papers compare deep networks at convergence.
  The first three rows have about equal numbers of parameters.
seeds: [0, 1, 2]
baseline: pyramid
overrides: [data=cifar10, model=pyramidnet, model.depth=8, recipe=fast, recipe.epochs=2]
rows:
  - name: pyramid
    overrides: [model.alpha=34.4]
  - name: stagewise
    overrides: [model.growth=stagewise, model.alpha=null]
  - name: multiplicative
    overrides: [model=pyramidnet_mul, model.alpha=3.44]
  - name: pre-activation
    overrides: [model.alpha=34.4, model.first_relu=true, model.final_bn=false]
  - name: projection
    overrides: [model.alpha=34.4, model.shortcut=projection]
  - name: steerable
    overrides: [model.alpha=34.4, conv=steerable]
  - name: fc
    overrides: [model.alpha=34.4, head=fc, head.width=256]
  - name: bow
    baseline: fc
    overrides: [model.alpha=34.4, head=dense_bow_avg, head.words=256, head.width=256]
