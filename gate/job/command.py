"""From a plan to each task's command and its folders on the node. `gate plan` shows these."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gate.containers.library_swap import StagedBuild
from gate.containers.runtime import CONTROL, ROOT, ContainerRun, User
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key, list_tree, remove_folder
from gate.core.own_metrics import MADENGINE
from gate.core.plan import DEFAULT_STEPS, Mount, NodeSite, Plan
from gate.core.processes import select_variables
from gate.core.records import Launch
from gate.core.rundir import RunFolder
from gate.core.team import make_common_folder, private_name
from gate.diagnosis import COLLECTORS
from gate.job.protocol import LaunchOrder, Order
from gate.job.verbs import add_host_verbs

WORKSPACE = "/myworkspace"
RUN_DIRECTORY = "run_directory"
_CACHE = "/gate-cache"
# The host's would break the image's programs, or load another library than the build's.
HOST_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME")
_UNREADABLE = (
    "[gate: this node cannot read {} ({}), which may hold a secret and so is not copied into the "
    "run: keep it where the nodes see it, or export its variables and list them under `secrets`]\n"
)
_MAD_RUNNER = (
    "torchrun --nnodes={NNODES} --nproc_per_node={GPUS_PER_NODE} --rdzv_backend=c10d "
    "--rdzv_endpoint={MASTER_ADDR}:{MASTER_PORT}"
)
_DAY = 86400
_CACHE_DAYS = 14
# Not AITER_JIT_DIR: with it set, AITER ignores the kernels that the image has built already.
_CACHE_VARIABLES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "MIOPEN_USER_DB_PATH": "miopen",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "AMD_COMGR_CACHE_DIR": "comgr",
    "JAX_COMPILATION_CACHE_DIR": "jax",
    "HF_HOME": "huggingface",
}
# A compiler that was killed leaves these in the cache, and the next one would wait for ever.
_CACHE_LOCKS = "torch-extensions/**/lock"


def tasks_and_mpi(plan: Plan) -> tuple[int, str]:
    """Return the number of tasks on each node, and srun's `--mpi`."""
    return (
        (plan.launcher.gpus_per_node, plan.site.mpi) if plan.launcher.task_per_gpu else (1, "none")
    )


def plan_for_launch(plan: Plan, launch: Launch) -> Plan:
    """Return the plan as it holds for one launch: a traced one is shorter, and may pause."""
    if not launch.traced or not plan.profiling:
        return plan
    deadlines, steps = plan.deadlines, plan.profiling.steps or plan.launcher.steps
    # Writing a trace takes its time, after any step.
    stall = deadlines.stall and max(deadlines.stall, deadlines.stall_floor)
    deadlines = replace(deadlines, stall=stall, teardown=deadlines.teardown + deadlines.stall_floor)
    return replace(plan, launcher=replace(plan.launcher, steps=steps), deadlines=deadlines)


def launch_order(
    plan: Plan,
    folder: RunFolder,
    launch: Launch,
    addresses: Sequence[str],
    port: str,
    staged: dict[str, StagedBuild],
) -> LaunchOrder:
    """Return what the agents need to run one launch."""
    launcher = plan_for_launch(plan, launch).launcher
    recipe = plan.recipe_named(launch.recipe).for_build(launch.build)
    collectors = [each for each in COLLECTORS if each.gathers_in(plan, launch)]
    env = {
        # Block buffering would hide steps from the watchdog.
        "PYTHONUNBUFFERED": "1",
        **recipe.env,
        **plan.builds[launch.build].env,
        "NNODES": str(len(addresses)),
        "GPUS_PER_NODE": str(launcher.gpus_per_node),
        "MASTER_ADDR": addresses[0],
        "MASTER_PORT": port,
        "GATE_STEPS": str(launcher.steps or DEFAULT_STEPS),
    }
    if launcher.log_format == MADENGINE:
        env.setdefault("MAD_MULTI_NODE_RUNNER", _MAD_RUNNER.format(**env))
    profiling = plan.profiling if launch.traced else None
    if profiling:
        env |= {key: f"{env.get(key, '')} {text}".lstrip() for key, text in profiling.env.items()}
        env |= {key: value for each in collectors for key, value in each.env.items()}
        recipe = replace(recipe, command=(*recipe.command, *profiling.arguments))
    unset = [word for name in recipe.unset if name not in env for word in ("-u", name)]
    name = f"{launch.attempt}-{folder.launch(launch).name}"
    shared = Path(plan.site.shared_scratch or folder.path) / f"shared-{plan.run}-{name}"
    return LaunchOrder(
        name=name,
        launcher=launcher,
        command=("env", *unset, *recipe.command) if unset else recipe.command,
        env=env,
        files=str(folder.files),
        output=str(folder.output(launch)),
        leftovers=str(folder.launch(launch) / "work"),
        shared=str(shared) if launcher.shared_folder else None,
        collectors=tuple(each.name for each in collectors),
        staged=staged,
        profiling=profiling,
    )


def task_env(launch: LaunchOrder, rank: int, output: str, control: str) -> dict[str, str]:
    """Return one task's variables, given where it sees its output and control folders."""
    tasks_per_node = launch.launcher.gpus_per_node if launch.launcher.task_per_gpu else 1
    env = {**launch.env, "NODE_RANK": str(rank // tasks_per_node), "GATE_OUTPUT": output}
    for collector in COLLECTORS:
        # A workload that says where such files go keeps them, unless a proof reads them.
        is_free = collector.for_proofs or launch.env.keys().isdisjoint(collector.files)
        if collector.name in launch.collectors and (is_free or collector.traced):
            env |= {name: f"{control}/debug/{file}" for name, file in collector.files.items()}
    return env


def container_run(
    order: Order, launch: LaunchOrder, staged: StagedBuild, rank: int, environ: Mapping[str, str]
) -> ContainerRun:
    """Return one task's container. Of `environ`, the task's own, only names are passed on."""
    folder = task_folder(order, launch, rank)
    mounts = [
        Mount(str(folder / "work"), WORKSPACE),
        Mount(str(_cache_folder(order.site, staged.image_id)), _CACHE),
        *add_host_verbs(launch.launcher.container.mounts, order.site.verbs),
        *staged.mounts,
    ]
    writable = [WORKSPACE, _CACHE]
    if launch.shared and launch.launcher.shared_folder:
        mounts.append(Mount(launch.shared, launch.launcher.shared_folder))
        writable.append(launch.launcher.shared_folder)
    if launch.profiling and launch.profiling.folder:
        mounts.append(Mount(str(folder / "work" / "output"), launch.profiling.folder))
    kept = shared_cache_folder(order.site, staged.image_id)
    if launch.launcher.shared_cache and _can_mount(kept, order.site):
        mounts.append(Mount(str(kept), launch.launcher.shared_cache))
        writable.append(launch.launcher.shared_cache)
    caches = {name: f"{_CACHE}/{part}" for name, part in _CACHE_VARIABLES.items()}
    env = {**caches, **task_env(launch, rank, f"{WORKSPACE}/output", CONTROL)}
    passed = [name for name in (*order.site.secrets, "SLURM_JOB_ID") if name in environ]
    wanted = select_variables(environ, order.site.pass_env)
    passed += [name for name in wanted if name not in HOST_PATHS and name not in env]
    if launch.launcher.task_per_gpu:
        passed += [name for name in environ if name.startswith(("PMIX_", "SLURM_"))]
        if sockets := environ.get("PMIX_SERVER_TMPDIR"):
            mounts.append(Mount(sockets, sockets))
    return ContainerRun(
        name=f"{order.job}-{launch.name}-{rank}",
        job=order.job,
        image=staged.image,
        command=launch.command,
        workdir=f"{WORKSPACE}/{RUN_DIRECTORY}",
        control=str(folder / "control"),
        env=env,
        passed=tuple(dict.fromkeys(passed)),
        container=replace(launch.launcher.container, mounts=tuple(mounts)),
        writable=tuple(writable),
        heartbeat_seconds=order.site.heartbeat_seconds,
        # Slurm's PMIx server admits only the job's own user.
        user=_own_user() if launch.launcher.task_per_gpu else ROOT,
    )


def _own_user() -> User:
    return User(os.getuid(), os.getgid(), tuple(os.getgroups()))


# The gate's folders on a node's own disk.


def scratch_root(site: NodeSite) -> Path:
    return Path(site.scratch) / private_name()


def job_folder(order: Order) -> Path:
    return scratch_root(order.site) / "jobs" / order.job


def task_folder(order: Order, launch: LaunchOrder, rank: int) -> Path:
    return job_folder(order) / f"{launch.name}-{rank}"


def copy_workload(site: NodeSite, launch: LaunchOrder, target: Path) -> list[bytes]:
    """Copy the workload's folder to the node, with the files that the run only links as secret.

    It returns a line for the log about each of those that this node cannot read.
    """
    shutil.copytree(launch.files, target, symlinks=True)
    notes = []
    for link in list_tree(target) if site.secret_files else ():
        if link.is_symlink() and (original := str(link.readlink())) in site.secret_files:
            link.unlink()
            try:
                shutil.copy2(original, link)
            except OSError as error:
                notes.append(os.fsencode(_UNREADABLE.format(original, error.strerror)))
    return notes


def _cache_folder(site: NodeSite, image_id: str) -> Path:
    """Return the folder of compiled kernels: one for each image, whose compilers made them."""
    return scratch_root(site) / "caches" / cache_key(image_id)[:16]


def _shared_caches(site: NodeSite) -> Path:
    return Path(site.shared_scratch or site.shared_cache or site.scratch, f"kernels-{os.getuid()}")


def shared_cache_folder(site: NodeSite, image_id: str) -> Path:
    """Return the image's folder for compiled programs that one node writes and all nodes read."""
    return _shared_caches(site) / _cache_folder(site, image_id).name


def _can_mount(folder: Path, site: NodeSite) -> bool:
    """Tell whether a shared folder is this user's, and within the runtime's reach."""
    try:
        # On root-squashed NFS, Docker's daemon is one of the others.
        is_open = all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))
        is_own = all(path.lstat().st_uid == os.getuid() for path in (folder, folder.parent))
    except OSError:
        return False
    return is_own and (is_open or site.runtime != "docker")


def prepare_kernel_cache(site: NodeSite, image_id: str) -> None:
    """Create the image's caches or mark them as used, and remove a killed compiler's locks."""
    cache = _cache_folder(site, image_id)
    cache.mkdir(parents=True, exist_ok=True)
    cache.touch()
    for lock in list(cache.glob(_CACHE_LOCKS)):
        lock.unlink(missing_ok=True)
    with suppress(OSError):  # most workloads do not need it, and the others only compile again
        shared_cache_folder(site, image_id).mkdir(mode=0o755, parents=True, exist_ok=True)
        shared_cache_folder(site, image_id).touch()


def claim_scratch(site: NodeSite) -> None:
    """Create this user's folder on the node, and check that nobody else has."""
    for folder in filter(None, (site.scratch, site.shared_scratch, site.shared_cache)):
        make_common_folder(Path(folder))
    scratch_root(site).mkdir(mode=0o700, parents=True, exist_ok=True)
    if scratch_root(site).lstat().st_uid != os.getuid():
        raise GateError(CauseKind.NODE_FAILURE, f"{scratch_root(site)} belongs to another user")


def remove_job_folder(order: Order) -> None:
    remove_folder(job_folder(order))


def remove_stale_folders(site: NodeSite, live_jobs: Sequence[str]) -> None:
    """Remove what killed jobs left behind, and the caches of images that are no longer run."""
    own = scratch_root(site)
    kept_days = {own / "jobs": 1, own / "caches": _CACHE_DAYS, _shared_caches(site): _CACHE_DAYS}
    for parent, days in kept_days.items():
        for folder in parent.glob("*"):
            with suppress(OSError):  # another node may be removing it
                unused = time.time() - folder.stat().st_mtime > days * _DAY
                if unused and folder.name not in live_jobs:
                    remove_folder(folder)
