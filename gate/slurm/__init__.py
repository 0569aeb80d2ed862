"""Slurm: the job script, the job's environment, the back ends and the local cluster."""
