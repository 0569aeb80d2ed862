"""Writes one task's launch as bash, from the same functions that give an agent its command."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.containers.launch import runtime_of
from gate.containers.library_swap import StagedBuild
from gate.containers.runtime import ContainerRun, User, entry_script
from gate.core.plan import Mount, Plan, Recipe
from gate.core.processes import select_variables
from gate.core.records import Launch
from gate.core.rundir import RunFolder
from gate.job import command
from gate.job.protocol import LaunchOrder, Order
from gate.run.reproduce import bash
from gate.run.reproduce.bash import any_path, item, variable
from gate.run.reproduce.contents import PackedFiles, PackedSide
from gate.run.reproduce.secrets import Secrets

GATE_PYTHON = "GATE_PYTHON"
_TASK, _SCRATCH = variable("task"), variable("scratch")
_CONTROL = f"{_TASK}/control"


@dataclass(frozen=True)
class LaunchWriter:
    plan: Plan
    files: PackedFiles
    secrets: Secrets

    @property
    def site_paths(self) -> dict[str, Mount]:
        """The cluster's and the workload's mounts, by the settings that hold their sources."""
        linked = (*self.files.large.values(), *self.files.carried)
        mounts = self.plan.launcher.container.mounts
        own = (m for m in mounts if m.source not in linked or m.source != m.target)
        return {f"MOUNT_{number}": mount for number, mount in enumerate(own, 1)}

    def write_script(self, recipe: Recipe, packed: PackedSide) -> tuple[str, str | None]:
        """Return the script of one task, and the entry script of its container if it has one."""
        launch = Launch(1, 1, recipe.name, packed.side, packed.index, started=0)
        addresses = [variable("MASTER_ADDR")] * self.plan.job.nodes
        port = variable("MASTER_PORT")
        order = command.launch_order(self.plan, RunFolder(Path()), launch, addresses, port, {})
        if packed.image:
            lines, entry = self._in_container(order, packed, packed.image.name)
        else:
            lines, entry = self._on_host(order), None
        head = [
            "#!/bin/bash",
            bash.comment(self.secrets.hide(f"{recipe.name}, {packed.side}: {packed.build.label}")),
            "# srun starts this once for each task. task.sh sets the variables that it uses.",
            'source "$FOLDER/task.sh"',
        ]
        return "\n".join([*head, *lines, ""]), entry

    def _on_host(self, order: LaunchOrder) -> list[str]:
        env = command.task_env(order, 0, f"{variable('RESULTS')}/output", _CONTROL)
        env["NODE_RANK"] = variable("node_rank")
        if GATE_PYTHON in env:
            env[GATE_PYTHON] = variable("PYTHON")
        words = ["env", *map("=".join, env.items()), *order.command]
        return bash.command_lines(["run_task", *self.secrets.replace_in(words)])

    def _in_container(
        self, order: LaunchOrder, packed: PackedSide, image: str
    ) -> tuple[list[str], str]:
        site = replace(
            self.plan.site, scratch=variable("NODE_SCRATCH"), verbs=None, shared_scratch=None
        )
        site = replace(site, shared_cache=variable("SHARED"))
        job, runtime = Order("job", site), runtime_of(site)
        order = replace(order, shared=any_path(variable("LAUNCH_SHARED")))
        run = self._describe_container(job, order, packed, image)
        words = runtime.command_line(replace(run, passed=(item("passed"),)))
        folders = {command.task_folder(job, order, 0): _TASK, command.scratch_root(site): _SCRATCH}
        for folder, mark in folders.items():
            words = [word.replace(str(folder), mark) for word in words]
        words = _swap_words(words, runtime.command, bash.array("RUNTIME"))
        root = str(command.scratch_root(site))
        caches = [m.source for m in run.mounts if m.source.startswith(f"{root}/caches/")]
        kept_out = select_variables((*command.HOST_PATHS, *run.env), site.pass_env)
        lines = [
            f"passed=$(set_variables {shlex.join(run.passed)}"
            + (f" | grep -vxE {shlex.quote('|'.join(kept_out))})" if kept_out else ")"),
            bash.join(["mkdir", "-p", *(cache.replace(root, _SCRATCH) for cache in caches)]),
            "# A compiler that was killed leaves its lock, and the next one would wait for ever.",
            'find "$scratch/caches" -path "*/torch-extensions/*" -name lock -delete',
            'cp "$FOLDER/entry.sh" "$control/entry"',
            *([f'cp -R "$FOLDER/libraries/{packed.side}/fitted" "$task"'] if packed.mounts else []),
            *runtime.prepare_in_bash(),
            *bash.command_lines(["run_task", *self.secrets.replace_in(words)]),
        ]
        return lines, entry_script(replace(run, writable=self._writable(run)))

    def _describe_container(
        self, job: Order, order: LaunchOrder, packed: PackedSide, image: str
    ) -> ContainerRun:
        """Return the task's container, with marks for all that only its node knows."""
        launcher, site = order.launcher, job.site
        mounts = [replace(m, source=any_path(variable(n))) for n, m in self.site_paths.items()]
        mounts += [replace(m, source=f"{_TASK}/fitted/{m.source}") for m in packed.mounts]
        if self.files.large:
            mounts.append(Mount(any_path(item("large")), any_path(item("large")), read_only=True))
        if self.plan.site.verbs:
            mounts.append(Mount(item("verbs"), item("verbs", 2), read_only=True))
        if launcher.shared_cache:
            kept = f"{any_path(variable('SHARED'))}/cache-{packed.side}"
            mounts.append(Mount(kept, launcher.shared_cache))
        container = replace(launcher.container, mounts=tuple(mounts))
        order = replace(order, launcher=replace(launcher, container=container))
        # A pattern matches itself, so these come back as the patterns of what is passed on.
        names = (*site.secrets, *site.pass_env, "SLURM_JOB_ID", "PMIX_*", "SLURM_*")
        environ = dict.fromkeys(names, "") | {"PMIX_SERVER_TMPDIR": item("pmix")}
        run = command.container_run(job, order, StagedBuild(image, "", image), 0, environ)
        marks = variable("UID"), variable("gid"), (item("groups"),)
        return replace(
            run,
            name=variable("name"),
            job=variable("SLURM_JOB_NAME"),
            env=run.env | {"NODE_RANK": variable("node_rank")},
            user=User._make(marks) if launcher.task_per_gpu else run.user,
        )

    def _writable(self, run: ContainerRun) -> tuple[str, ...]:
        cache = self.plan.launcher.shared_cache
        return (*run.writable, cache) if cache else run.writable


def _swap_words(words: list[str], old: Sequence[str], new: str) -> list[str]:
    at = next(at for at in range(len(words)) if words[at : at + len(old)] == list(old))
    return [*words[:at], new, *words[at + len(old) :]]
