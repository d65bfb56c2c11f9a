name: wandb
project: convsmith
entity: null
group: null     # a sweep sets its folder's name
run_name: null  # made from the model, conv, head, data and seed
tags: []
offline: false
id: null        # set when the run starts, so that a resumed run stays one wandb run
