#!/bin/sh
#SBATCH --job-name=gate-20261225-184941-suite-5a47b4-1
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --no-requeue
#SBATCH --time=00:10:00
#SBATCH --gres=gpu:8
#SBATCH --chdir=@FOLDER@/home/runs/20261225-184941-suite-5a47b4/attempt-1
#SBATCH --output=@FOLDER@/home/runs/20261225-184941-suite-5a47b4/attempt-1/slurm.log
#SBATCH --export=ALL
exec @PYTHON@ -I @FOLDER@/home/runs/20261225-184941-suite-5a47b4/loop.pyz job @FOLDER@/home/runs/20261225-184941-suite-5a47b4 1
