#!/bin/bash
# One task a GPU. Copy and edit, activate the environment, then: sbatch srun.sbatch model=llama31_8b
#SBATCH --job-name=harness
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=30

export HARNESS_CPU_BIND=numa  # each rank keeps to the CPUs near its GPU

# For Pyxis, add to srun: --container-image=IMAGE --container-mounts="$PWD:$PWD" --container-workdir="$PWD"
#   --container-writable
srun --kill-on-bad-exit=1 --cpu-bind=none python -m harness run device=cuda "$@"
