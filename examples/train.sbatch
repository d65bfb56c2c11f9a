#!/bin/bash
# With convsmith's environment active:
#   sbatch examples/train.sbatch model=resnet50_d data=imagenet data.root=IMAGENET
# Options before the file's name replace those below, as in `sbatch --nodes=1 --partition=gpu`.
#SBATCH --job-name=convsmith
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Each node's task starts a rank for each GPU. After a pre-emption or the time limit, this line continues the run.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" convsmith trainer.devices=auto "$@"
