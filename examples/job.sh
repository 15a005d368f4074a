#!/bin/sh
#SBATCH --job-name=example --nodes=2 --ntasks-per-node=2
# An ordinary job script. It knows nothing of profagent: sbatch --comment=profile:torch job.sh

MASTER_ADDR=$(scontrol show hostnames | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
srun python train.py "$@"
