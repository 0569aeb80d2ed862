"""The cache of compiled programs that MaxText's nodes share."""

import os
from dataclasses import replace

from gate.containers.library_swap import StagedBuild
from gate.core.plan import Plan
from gate.core.records import Launch
from gate.core.rundir import decode
from gate.job.command import container_run, launch_order, prepare_kernel_cache, remove_stale_folders
from gate.job.protocol import Order


def test_maxtext_compiles_into_a_folder_of_all_nodes_where_the_runtime_can_reach_one(space):
    shown = space.gate("plan", "llama-3.1-405b-maxtext", "--offline", "--json").json
    plan, shared = decode(Plan, shown["plan"]), space.state / "shared"
    site = replace(plan.site, scratch=str(space.state), shared_scratch=str(shared))
    launch = Launch(1, 1, "FP8", "baseline", 1, 0)
    order = launch_order(plan, space.home.folder("RUN"), launch, ["n1"] * 4, "1", {})
    key, _, target = order.command[-1].partition("=")

    def sources(runtime):
        job = Order("job", replace(site, runtime=runtime))
        run = container_run(job, order, StagedBuild("image", "", "id"), 0, {})
        return [mount.source for mount in run.mounts if mount.target == target]

    assert (key, sources("podman")) == ("jax_cache_dir", [])
    prepare_kernel_cache(site, "id")
    [kept] = shared.glob("*/*")
    shared.chmod(0o700)
    assert (sources("podman"), sources("docker")) == ([str(kept)], [])
    remove_stale_folders(site, [])
    assert kept.exists()
    os.utime(kept, (0, 0))
    remove_stale_folders(site, [])
    assert not kept.exists()
