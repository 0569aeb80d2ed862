#!/bin/sh
#SBATCH --job-name=gate-20261225-185039-training-9d1782-1
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --no-requeue
#SBATCH --time=00:10:00
#SBATCH --gres=gpu:8
#SBATCH --chdir=@FOLDER@/home/runs/20261225-185039-training-9d1782/attempt-1
#SBATCH --output=@FOLDER@/home/runs/20261225-185039-training-9d1782/attempt-1/slurm.log
#SBATCH --export=ALL
exec @PYTHON@ -I @FOLDER@/home/runs/20261225-185039-training-9d1782/loop.pyz job @FOLDER@/home/runs/20261225-185039-training-9d1782 1
