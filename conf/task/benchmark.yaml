# Time training steps against the peers' code.
name: benchmark
contenders: [plain, tuned, ours]  # ratios are to the first
measure: step  # step; input: the data pipeline alone, on one core; overhead: what a run costs beside its arithmetic
against: null  # for overhead: another checkout of convsmith, which is timed in turns with this one
interval: 0.05 # rounds go on until each ratio's 95% interval is within this share of it
minutes: 20.0  # or until this time has passed
rounds: null   # or exactly this many. Each contender gets a new process in each
steps: null    # timed in each round: 8 on a CPU, and 100 on a GPU or for input
warmup: 2

# loop is peer (their network and pipeline), lightning (task=train's path) or bare (our network, no Lightning).
table:
  plain: {loop: peer, keep_memory: false}
  tuned: {loop: peer, keep_memory: false, tuned: true}
  ours: {loop: lightning}
  bare: {loop: bare}
  fp32: {loop: lightning, overrides: [trainer.precision=fp32]}
  auto: {loop: lightning, overrides: [trainer.compile=auto]}
  compiled: {loop: lightning, overrides: [trainer.compile=true]}
  cuda_graphs: {loop: lightning, overrides: [trainer.compile=reduce-overhead]}
  padded: {loop: lightning, overrides: [trainer.pad_widths=true]}
  unpadded: {loop: lightning, overrides: [trainer.pad_widths=false]}
  default_malloc: {loop: lightning, keep_memory: false}
  steerable: {loop: lightning, overrides: [conv=steerable]}
  checkpointed: {loop: lightning, overrides: [trainer.activation_checkpointing=true]}
  packed: {loop: lightning, packed: true}
