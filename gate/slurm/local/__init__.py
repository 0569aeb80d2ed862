"""The local cluster: a private Slurm on this machine, owned by a detached keeper."""

from gate.slurm.local.client import lease, running_conf

__all__ = ["lease", "running_conf"]
