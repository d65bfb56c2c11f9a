# python -m src.run task=compare experiment=claims_small
title: The papers' claims at small scale
source: >-
  Ours, sized for a CPU.
cost: up to two hours on two cores, in runs of about a minute
note: >-
  Eight narrow layers and one epoch favour whatever learns quickly, where the papers compare deep networks at convergence.
compare: {metric: top1_error, margin: 0.75, max_seeds: 60, minutes: 120}
overrides:
  [data=cifar10, model=pyramidnet, model.depth=8, model.width_multiplier=0.5, model.alpha=34.4, recipe=fast, recipe.epochs=1,
  "recipe.sizes=[]"]
rows:
  - name: pyramid
  - name: stagewise
    baseline: pyramid
    overrides: [model.growth=stagewise, model.alpha=null]
  - name: multiplicative
    baseline: pyramid
    overrides: [model=pyramidnet_mul, model.alpha=3.45]
  - name: pre-activation
    baseline: pyramid
    overrides: [model.first_relu=true, model.final_bn=false]
  - name: projection
    baseline: pyramid
    overrides: [model.shortcut=projection]
  # Kobayashi keeps the backbone's widths, and has fewer parameters.
  - name: steerable
    baseline: pyramid
    match: none
    overrides: [conv=steerable]
  - name: fc
    overrides: [head=fc, head.width=256]
  - name: bow
    baseline: fc
    match: none
    overrides: [head=dense_bow_avg, head.words=256, head.width=256]
