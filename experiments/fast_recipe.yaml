# python -m src.run task=compare experiment=fast_recipe
# It takes any data= of 24 pixels or more. On your own, filters are mirrored only with recipe.flip=true.
title: The fast recipe against that of release 0.2.0, at equal arithmetic
source: >-
  Ours.
cost: ten minutes on one core for 5,000 images of 32 pixels
compare: {tune: [], max_seeds: 3}
overrides: [model=pyramidnet_fast, model.alpha=4]
rows:
  - name: plain
    overrides:
      [recipe.epochs=7, recipe.batch_size=128, "recipe.sizes=[]", recipe.mirror_filters=false, recipe.schedule=linear,
      recipe.lr_steps=1000, model.fixed_stem=false, model.first_noise=0]
  - name: fast
    baseline: plain
    overrides: [recipe.epochs=12]
