# Run the rows and seeds of experiment=.
name: sweep
rows: null      # a name or a list; all by default
seeds: null     # a list; the experiment's by default
parallel: 1     # jobs at a time, which share the GPUs or cores evenly; auto gives each its own
dry_run: false  # time a few steps of every row, and estimate its time and memory
