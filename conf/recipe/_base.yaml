# Every key of a recipe. The rate, momentum and weight decay are SGD's; another optimizer= brings its own.
name: base
epochs: 300
batch_size: 128          # global: all devices and accumulation steps together
lr: 0.1
momentum: 0.9
nesterov: true
weight_decay: 1.0e-4
decay_bn_and_bias: true  # or false, or outside_units
clip_grad_norm: null

schedule: step           # step, geometric, cosine, linear, level_linear or your own; it stretches with epochs
milestones: [0.5, 0.75]  # step: the shares of the run after which the rate is multiplied by decay
decay: 0.1               # geometric: the last epoch's rate over the first's
warmup: 0.0              # the share of the run over which the rate rises from zero
schedule_epochs: null    # the schedule's length, where resume= has added epochs after it
lr_steps: null           # the length that lr is for; a run of n steps gets lr × √(lr_steps / n), at most 2.5 lr
lr_images: null          # an epoch of n images, if they are fewer than this, gets lr × (n / lr_images)²
restarts: []             # cosine, linear, level_linear: the epochs after which resume= has begun another cycle
full_epochs: null        # the recipe's own length, where the command line gives another

sizes: []                # sides in pixels, or shares of data.image_size, each for an equal part of the run
crop: pad                # pad, reflect, shift, resized, aspect or none
padding: 4               # pad, reflect: black or mirrored pixels on each side
least_area: 0.08         # resized: the smallest crop's share of the image
crop_fraction: 0.875     # aspect: the crop's share of the largest box that fits
flip: true
alternate_flips: false   # flip each image in every other epoch, not at random

balance: none            # logits adjusts them by the classes' shares; sample draws each class equally often; loss weighs each the same
freeze: none             # stem, stage1, stage2 and so on freeze all up to there; backbone leaves the head alone to train
freeze_statistics: false # the backbone's BatchNorm keeps its running statistics, and trains with them
fit_classifier: false    # the classifier starts as a logistic regression on the starting features

policy: none             # none, autoaugment_cifar10, autoaugment_imagenet or trivialaugment
color_jitter: 0.0        # brightness, contrast and saturation, each by a factor of 1 ± this
lighting: 0.0            # the deviation of AlexNet's noise along the principal components of ImageNet's colours
cutout: 0                # the side of a square that gets the mean colour
mixup: 0.0               # the Beta distribution's parameter; 0 is off
cutmix: 0.0              # likewise; with both, either at even odds
mix_probability: 1.0     # the share of batches that are mixed
label_smoothing: 0.0
shakedrop: 0.0           # the last unit's probability of being disturbed, drawn per batch; 0.5 is usual
stochastic_depth: 0.0    # the last unit's probability of being dropped, drawn per image
ema: 0.0                 # the decay of an average that is evaluated and saved; at step t at most (1+t)/(10+t)
sam: 0.0                 # the radius of sharpness-aware minimisation, which doubles the cost
mirror_filters: false    # pyramidnet_fast: each filter trains together with its mirror image
sync_batchnorm: false    # BatchNorm pools all devices
statistics_images: 0     # training images on which BatchNorm's statistics are estimated anew at the end; 0 is off
