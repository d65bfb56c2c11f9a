# Match, tune and add seeds until each value of key=a,b, or each row of experiment=, has a verdict.
name: compare
match: parameters   # or flops, none: each row's width is set to its baseline's cost
tune: [recipe.lr]   # chosen for each row on validation images; [] for none
metric: top1_error  # or loss, mean_class_error, any of metrics=. The loss needs fewer seeds, but smoothing shifts it
split: test         # or validation, for choosing between designs: it shows no test score
margin: null        # a smaller difference does not matter: by default 0.3 points of an error, 0.01 of the loss, and else 0
max_seeds: 20       # of each row; 3 to 100
minutes: null       # no run begins after this time
parallel: auto      # runs at a time; auto gives each a GPU or a core, as far as the memory allows
lengths: []         # such as [0.5,2]: also train at these multiples of the epochs
photographs: false  # whether report.html may show some of your own test images
dry_run: false      # print the plan and stop
