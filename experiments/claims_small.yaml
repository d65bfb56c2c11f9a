# python -m src.run task=compare experiment=claims_small
title: The papers' claims at small scale
source: >-
  Ours, sized for a CPU.
cost: up to two hours on two cores, in runs of a minute and a half
note: >-
  Twenty narrow layers and two epochs at 16 pixels favour whatever learns quickly, where the papers compare deep networks at convergence.
# Seeds differ by about half a point, so two hours cannot show that a difference is within much less than a point.
compare: {metric: top1_error, margin: 1.0, max_seeds: 60, minutes: 120}
overrides:
  [data=cifar10, data.image_size=16, model=pyramidnet, model.depth=20, model.width_multiplier=0.5, model.alpha=48, recipe=fast,
  recipe.epochs=2, recipe.batch_size=128, recipe.schedule=linear, recipe.lr_steps=1000, "recipe.sizes=[]"]
rows:
  - name: pyramid
  - name: stagewise
    baseline: pyramid
    overrides: [model.growth=stagewise, model.alpha=null]
  - name: multiplicative
    baseline: pyramid
    overrides: [model=pyramidnet_mul, model.alpha=4.7]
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
