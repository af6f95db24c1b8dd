#!/bin/bash
# Train on two nodes of four GPUs: sbatch slurm.sh SHARDS MODEL. Both directories must be on a shared file system.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
# SIGTERM makes jettok save a checkpoint. Submitting the same command again resumes.
#SBATCH --signal=TERM@120

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-endpoint "$first_node:29500" --rdzv-id "$SLURM_JOB_ID" \
  -m jettok train "$1" --out "$2" --config base --steps 100000 --batch-tokens 32768
