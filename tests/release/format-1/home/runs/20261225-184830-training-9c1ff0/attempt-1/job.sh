#!/bin/sh
#SBATCH --job-name=gate-20261225-184830-training-9c1ff0-1
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --no-requeue
#SBATCH --time=00:10:00
#SBATCH --gres=gpu:8
#SBATCH --chdir=@FOLDER@/home/runs/20261225-184830-training-9c1ff0/attempt-1
#SBATCH --output=@FOLDER@/home/runs/20261225-184830-training-9c1ff0/attempt-1/slurm.log
#SBATCH --export=ALL
exec @PYTHON@ -I @FOLDER@/home/runs/20261225-184830-training-9c1ff0/loop.pyz job @FOLDER@/home/runs/20261225-184830-training-9c1ff0 1
