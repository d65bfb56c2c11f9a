accelerator: auto            # auto, cpu or gpu
devices: 1                   # per node; auto takes every GPU
num_nodes: 1
precision: auto              # bf16 where the hardware has it; else fp32 on a CPU and fp16 on a GPU. Evaluation is in fp32
tf32: true                   # lets a GPU's fp32 convolutions round to TF32 in training, as in PyTorch
accumulate: 1                # passes that each device splits its share of a batch into
compile: false               # true, a torch.compile mode such as reduce-overhead (CUDA graphs), or auto to time them
pad_widths: auto             # compute PyramidNets on widths rounded up to a multiple of 8 or 16; auto: on a CPU only
activation_checkpointing: false  # the same gradients in less memory, for up to two more forward passes
checkpoint_minutes: 15.0     # besides the save after every epoch
limit_train_batches: null    # per epoch: a count, or a share such as 0.1
limit_val_batches: null      # the same for each epoch's evaluation
fast_dev_run: false          # true or a count: that many batches of training and evaluation, with no checkpoint
log_every_n_steps: 50        # only these wait for a GPU, except with sync_batchnorm, or with Muon or your optimizer in fp16
profiler: null               # Lightning's simple, advanced or pytorch
deterministic: false         # true or warn: PyTorch's deterministic algorithms, and no cuDNN autotuning
