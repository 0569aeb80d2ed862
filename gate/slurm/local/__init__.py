"""The local cluster: a private Slurm on this machine, owned by a detached keeper."""

from gate.slurm.local.client import running_conf

__all__ = ["running_conf"]
