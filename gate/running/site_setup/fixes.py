"""How to mend each of the doctor's checks."""

FIXES = {
    "home": "set GATE_HOME to a folder that this host and every compute node can write",
    "git": "install git on the submit host",
    "slurm": "run the gate on a Slurm login node, or set `slurm_conf`; `--cluster local` needs "
    "the packages slurmctld, slurmd, slurm-client and munge",
    "partitions": "correct `partitions`",
    "account": "correct `account` and `qos`",
    "job": "correct what Slurm names: `partitions`, `account`, `qos`, `constraint`, `exclude` or "
    "`gpus_per_node`, or lower --nodes; where Slurm has no GPU GRES, set `gres: false`",
    "mpi": "set `mpi` to a type that `srun --mpi=list` shows, or waive `mpi`: only "
    "rccl-collectives needs it",
    "python": "set `python` to the path of Python 3.9 or newer on the compute nodes",
    "disk": "set `scratch` to a folder with room on each node's own disk, or lower `min_free_disk`",
    "gpus": "correct `gpu` and `gpus_per_node`, end what holds the GPUs, or `exclude` the node",
    "fabric": "correct `ports` and `interface` under `fabric`, or `exclude` the node; where "
    "there is no RDMA, set `preset: none`",
    "name": "have the node's DNS record or NodeAddr corrected, or `exclude` the node",
    "mounts": "correct `mounts`, `devices` or the fabric's `host_mounts`",
    "models": "set `models` to a folder that every compute node can read",
    "runtime": "correct `runtime` or `runtime_command`, get access to its daemon, or `exclude` "
    "the node",
    "image": "log in to the registry, or give --image one that the nodes can reach",
    "container": "set `scratch` to a folder that the runtime sees, which a job's own /tmp is not, "
    "and check `runtime_options`",
    "options": "correct `mounts` and `devices`, or add what is refused to `refused_options`",
    "shared": "set `shared_scratch` to a folder of every node that others may enter: on "
    "root-squashed NFS, a container's root is nobody",
    "copy": "set `scratch` to a local disk, on which a container's root can give files away",
    "kill": "check that the runtime lists running containers and removes one that has ended",
}
SITE_CHECK_FIX = "mend the node or `exclude` it, or correct this command under `checks`"
