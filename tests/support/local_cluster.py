"""Looks at a home's local cluster from outside."""

from gate.slurm.local.places import CONF, Anchor, daemon_pid


def running_conf(home):
    """Return the slurm.conf of this home's running cluster. Pid files and logs lie beside it."""
    folder = Anchor.of(home).folder()
    return folder / CONF if folder and daemon_pid(folder, "munged") else None
