"""A workload on a cluster, at a scale: what the checks examine and the plan freezes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from gate.config.metrics import VariantSettings, own_metrics, scored_variants
from gate.config.site import Cluster
from gate.config.workload import ArchitectureSettings, Workload, published_figures
from gate.core.own_metrics import MADENGINE, OWN_FORMATS, OwnMetric
from gate.core.plan import (
    DEFAULT_STEPS,
    UNNAMED,
    Container,
    Derived,
    Mount,
    NodeSite,
    Recipe,
    Variant,
)
from gate.diagnosis import COLLECTORS
from gate.diagnosis.base import Collector
from gate.frameworks.base import LaunchConfig, LaunchContext
from gate.frameworks.table import FRAMEWORKS, Framework

PAIRS_TO_FIT = 3
MODELS = "/models"
_NET_PLUGIN = "NCCL_NET_PLUGIN"
_DEVICE_FACTS = ("/sys:ro", "/run/udev:ro")  # a site that names its devices names these too


@dataclass(frozen=True)
class Scenario:
    """A workload on a cluster, at a scale, with the variants and builds of one request."""

    workload: Workload  # in its scaled-down form, where that runs
    cluster: Cluster
    nodes: int
    chosen: tuple[str, ...] = ()  # by --variant
    build_envs: tuple[Mapping[str, str], ...] = ({},)  # each build's variables
    collectors: tuple[Collector, ...] = COLLECTORS
    with_aids: bool = True  # the variables and arguments that change no figure

    @property
    def family(self) -> Framework:
        return FRAMEWORKS[self.workload.family]

    @property
    def gpus_per_node(self) -> int:
        return self.workload.gpus_per_node or self.cluster.gpus_per_node

    @property
    def architecture(self) -> ArchitectureSettings:
        return self.workload.architectures.get(
            self.cluster.gpu_architecture, ArchitectureSettings()
        )

    @property
    def all_variants(self) -> dict[str, VariantSettings]:
        if self.workload.log_format == MADENGINE and self.chosen and not self.workload.variants:
            # Only a launch shows what a model's metrics are called.
            return {name: VariantSettings(point=name) for name in self.chosen}
        return scored_variants(self.workload) or {UNNAMED: VariantSettings()}

    @property
    def variants(self) -> dict[str, VariantSettings]:
        """The variants that run: those chosen, less those that this GPU skips."""
        return {
            name: variant
            for name, variant in self.all_variants.items()
            if not is_called(name, self.architecture.skip)
            and (not self.chosen or is_called(name, self.chosen))
        }

    @property
    def proofs(self) -> tuple[str, ...]:
        """The framework's proofs, less those with nothing to prove here, and the workload's own."""
        idle = {"library", "transport"} if self.workload.scaled_down else set()
        if not self.cluster.has_fabric or self.nodes == 1:
            idle.add("transport")
        if not self.workload.image:
            idle.add("library")
        family = [name for name in self.family.proofs if name not in idle]
        return tuple(dict.fromkeys((*family, *self.workload.proofs)))

    @property
    def metrics(self) -> tuple[OwnMetric, ...]:
        return own_metrics(self.workload)

    def precision(self, name: str) -> str:
        return self.all_variants[name].precision or ("FP8" if "FP8" in name.upper() else "BF16")

    def env(self, name: str) -> dict[str, str]:
        """Return a variant's variables: the cluster's, then the workload's, then the knobs."""
        workload, variant = self.workload, self.all_variants[name]
        env = self._fabric_env() | self._gpu_env() | self.cluster.env
        for collector in self.collectors:
            if collector.runs_with(self.proofs) and not collector.traced:
                env |= collector.env
        env |= workload.env | self.architecture.env | variant.env
        return env | workload.knobs | variant.knobs

    def node_site(self, site: NodeSite) -> NodeSite:
        """Return the site's settings as this workload's scale and framework need them."""
        site = replace(site, single_node=self.nodes == 1)
        return self.family.site(site, self.recipes[0].env | dict(self.build_envs[0]))

    def _fabric_env(self) -> dict[str, str]:
        fabric = self.cluster.fabric
        env = fabric.env_for(self.workload.family)
        is_proved = "transport" in self.proofs and "transport" not in self.cluster.waivers
        if fabric.preset == "auto" and not fabric.has_amd_nics and not is_proved:
            # Nothing else would keep both sides from falling back on sockets, and passing.
            env["NCCL_NET"] = "IB"
        return env

    def _gpu_env(self) -> dict[str, str]:
        cluster = self.cluster
        env = self._mad_env() if self.workload.log_format == MADENGINE else {}
        if _is_mads(self.workload) and cluster.gpu_vendor == "amd":
            env["MAD_SYSTEM_GPU_ARCHITECTURE"] = cluster.gpu_architecture
            env["MAD_SYSTEM_GPU_PRODUCT_NAME"] = f"AMD Instinct {cluster.gpu}"
        if cluster.gpu_vendor and self.gpus_per_node < cluster.gpus_per_node:
            name = "ROCR_VISIBLE_DEVICES" if cluster.gpu_vendor == "amd" else "CUDA_VISIBLE_DEVICES"
            env[name] = ",".join(map(str, range(self.gpus_per_node)))
        return env

    def _mad_env(self) -> dict[str, str]:
        """Return what madengine tells every model, as far as it is known before a launch."""
        workload, cluster, gpus = self.workload, self.cluster, str(self.gpus_per_node)
        return {
            "MAD_MODEL_NAME": workload.name,
            "MAD_OUTPUT_CSV": workload.multiple_results or f"perf_{workload.name}.csv",
            "MAD_GPU_VENDOR": (cluster.gpu_vendor or "none").upper(),
            "MAD_SYSTEM_GPU_ARCHITECTURE": cluster.gpu
            if cluster.gpu_vendor == "nvidia"
            else cluster.gpu_architecture,
            "MAD_SYSTEM_GPU_PRODUCT_NAME": cluster.gpu,
            "MAD_SYSTEM_NGPUS": gpus,
            "MAD_RUNTIME_NGPUS": gpus,
            "NPROC_PER_NODE": gpus,
        }

    @cached_property
    def configured(self) -> dict[str, list[LaunchConfig]]:
        """What the framework makes of each variant, for each build."""
        return {
            name: [self._configure(name, dict(env)) for env in self.build_envs]
            for name in self.variants
        }

    def _configure(self, name: str, build_env: dict[str, str]) -> LaunchConfig:
        variant, env = self.variants[name], self.env(name) | build_env
        shape = (self.precision(name), self.nodes, self.gpus_per_node)
        return self.family.configure(
            LaunchContext(self.workload, self.cluster, variant, *shape, env)
        )

    @property
    def steps(self) -> int | None:
        return next((builds[0].steps for builds in self.configured.values()), None)

    @cached_property
    def recipes(self) -> tuple[Recipe, ...]:
        """The kinds of launch. Points that one and the same launch measures share a recipe."""
        recipes: dict[object, Recipe] = {}
        for name, variant in self.variants.items():
            recipe = self._recipe(name)
            key = (recipe.command, str(recipe.env)) if variant.point else name
            if key in recipes:
                recipe = replace(recipes[key], variants=recipes[key].variants + recipe.variants)
            recipes[key] = recipe
        name_of = _launch_name if self.workload.log_format in OWN_FORMATS else _common_name
        named = [replace(recipe, name=name_of(recipe)) for recipe in recipes.values()]
        distinct = len({recipe.name for recipe in named}) == len(named)
        return tuple(named if distinct else recipes.values())

    def _recipe(self, name: str) -> Recipe:
        workload, settings, builds = self.workload, self.variants[name], self.configured[name]
        first, own = builds[0], [self._derive(name, build) for build in builds]
        env = own[0].env
        unset = (_NET_PLUGIN,) if self._hides_amd_transport(env) else ()
        variant = Variant(
            name,
            self.architecture.tolerance or settings.tolerance or workload.tolerance,
            settings.point,
            published_figures(workload.name, self.cluster.gpu, self.nodes).get(name),
            own[0].peak_tflops,
        )
        step_time = settings.step_time or workload.step_time
        stepping = step_time * (first.steps or DEFAULT_STEPS) if step_time else 0
        return Recipe(
            name=name,
            command=(*first.command, *(first.aid_args if self.with_aids else ())),
            variants=(variant,),
            env={key: value for key, value in env.items() if key not in unset},
            seconds=workload.launch_time or workload.startup_time + stepping or None,
            layout=first.layout,
            arguments=tuple(build.arguments for build in builds),
            sequence=first.sequence,
            flops_per_token=first.flops_per_token,
            derived={
                str(at): replace(each, env=_changes(env, each.env))
                for at, each in enumerate(own)
                if each != own[0] or builds[at].arguments != first.arguments
            },
            unset=unset,
        )

    def _derive(self, name: str, build: LaunchConfig) -> Derived:
        """Return what one build's launches of a variant have, with all their variables."""
        aids = build.aid_env if self.with_aids else {}
        return Derived(
            env=aids | build.env | build.knobs | self.env(name),
            layout=build.layout,
            flops_per_token=build.flops_per_token,
            peak_tflops=self.cluster.peak(build.precision or self.precision(name)),
        )

    def _hides_amd_transport(self, env: Mapping[str, str]) -> bool:
        """Tell whether the workload's `NCCL_NET_PLUGIN=none` must be said by unsetting it.

        Until mid-2026, RCCL took any value of it as a reason to skip its transport for AMD's NICs.
        """
        cluster = self.cluster
        is_workloads = env.get(_NET_PLUGIN, "").lower() == "none" and _NET_PLUGIN not in cluster.env
        return is_workloads and cluster.fabric.has_amd_nics

    def seconds_for(self, pairs: int) -> float | None:
        """Return the time for a cold start and so many pairs of every variant, if it is stated."""
        launches = sum(recipe.seconds or 0 for recipe in self.recipes)
        overhead = self.workload.cold_start + self.cluster.closing_time
        return overhead + 2 * pairs * launches if launches else None


def is_called(variant: str, names: Iterable[str]) -> bool:
    """Tell whether a name stands for the variant. `bf16` and `p99` both stand for `bf16/p99`."""
    own = variant.lower()
    return any(name.lower() in (own, *own.split("/")) for name in names)


def _is_mads(workload: Workload) -> bool:
    return bool(workload.family) or workload.log_format == MADENGINE


def _launch_name(recipe: Recipe) -> str:
    """Return `bf16` for a recipe with `bf16/rate` and `bf16/p99`. Bare metrics give no name."""
    first = recipe.variants[0]
    return UNNAMED if first.name == first.point else first.name.partition("/")[0]


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that differ. To a launch script an empty one is as good as none."""
    return {name: new.get(name, "") for name in (*old, *new) if old.get(name) != new.get(name)}


def _common_name(recipe: Recipe) -> str:
    """Return `all-gather` for a recipe with `all-gather-1MiB` and `all-gather-1GiB`."""
    stems = {variant.name.rpartition("-")[0] for variant in recipe.variants}
    if len(recipe.variants) == 1:
        return recipe.name
    return stems.pop() if len(stems) == 1 and "" not in stems else "sweep"


def scenario_for(
    workload: Workload, cluster: Cluster, nodes: int | None = None, chosen: tuple[str, ...] = ()
) -> Scenario:
    """Return the scenario, with the workload in its scaled-down form on a cluster of CPUs."""
    if cluster.on_cpu and workload.has_local_form:
        workload = workload.local_form()
    nodes = workload.required_nodes if nodes is None else nodes
    scenario = Scenario(workload, cluster, nodes, chosen)
    if workload.scaled_down and scenario.family.cpu_trainer:
        # The CPU trainer has four ranks, on however many nodes.
        ranks = max(1, 4 // max(1, nodes))
        return replace(scenario, workload=replace(workload, gpus_per_node=ranks))
    return scenario


def container_for(workload: Workload, cluster: Cluster) -> Container:
    """Return the devices, mounts and limits of a workload's containers on a cluster."""
    mounts = [*map(_parse_mount, (*cluster.mounts, *workload.mounts))]
    host_mounts = cluster.fabric.host_mounts or ()
    mounts += [replace(_parse_mount(text), read_only=True) for text in host_mounts]
    if workload.weights:
        mounts.append(Mount(cluster.models or "<models>", MODELS, read_only=True))
    amd = cluster.gpu_vendor == "amd"
    devices = ["/dev/kfd", "/dev/dri"] if amd else []
    if cluster.has_fabric:
        devices.append("/dev/infiniband")
    container = Container(mounts=tuple(mounts))
    if cluster.gpu_vendor:
        container = replace(
            container,
            capabilities=("SYS_PTRACE", "IPC_LOCK"),
            limits={"memlock": "-1", "nofile": "1048576"},
            shm_size="64G",
            unconfined=True,
            nvidia_gpus=cluster.gpu_vendor == "nvidia",
        )
    if amd and _is_mads(workload):
        # What MAD's own launcher gives its multi-node scripts.
        devices.append("/dev/fuse")
        device_facts = _DEVICE_FACTS if cluster.devices is None else ()
        container = replace(
            container,
            mounts=(*container.mounts, *map(_parse_mount, device_facts)),
            groups=("video", "render"),
            capabilities=(*container.capabilities, "SYS_ADMIN"),
            privileged=True,
        )
    return replace(
        container, devices=tuple(devices) if cluster.devices is None else cluster.devices
    )


def _parse_mount(text: str) -> Mount:
    source, *rest = text.split(":")
    target = next((part for part in rest if part.startswith("/")), source)
    return Mount(source, target, read_only="ro" in rest)
