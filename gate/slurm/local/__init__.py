"""The local cluster: a private Slurm on this machine, owned by a detached keeper."""
