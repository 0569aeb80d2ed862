#!/bin/sh
#SBATCH --job-name=gate-20261225-185019-training-c704de-1
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --no-requeue
#SBATCH --time=00:10:00
#SBATCH --gres=gpu:8
#SBATCH --chdir=@FOLDER@/home/runs/20261225-185019-training-c704de/attempt-1
#SBATCH --output=@FOLDER@/home/runs/20261225-185019-training-c704de/attempt-1/slurm.log
#SBATCH --export=ALL
exec @PYTHON@ -I @FOLDER@/home/runs/20261225-185019-training-c704de/loop.pyz job @FOLDER@/home/runs/20261225-185019-training-c704de 1
