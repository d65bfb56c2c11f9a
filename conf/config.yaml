defaults:
  - _self_
  - task: train
  - conv: standard
  - head: linear
  - parts                         # the groups of core/registry.py that have no files here
  - data: cifar10
  - model: pyramidnet_bottleneck  # after conv and head, whose defaults it may change
  - optimizer: sgd                # before recipe, which may change it
  - recipe: _base                 # replaced by the one that the model and the data name
  - trainer: default
  - logger: local
  - callbacks: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0           # on a CPU, the same seed, threads and settings give the same weights
plugins: []       # Python files or packages that register parts of your own
metrics: []       # further metrics of the validation and test images
run_dir: null     # where the task writes; a new folder under runs/ by default
checkpoint: null  # a run folder, a weights file or hf:OWNER/NAME
checkpoint_key: null  # which network, where another project's file holds several
resume: null      # a run folder to continue
rerun: null       # a run folder to repeat
allow_changed_code: false  # resume or evaluate although the code of your own parts has changed
experiment: null  # a name in experiments/, or a YAML file
input: null       # the images or runs that a task reads

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_sweep
