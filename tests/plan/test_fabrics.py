"""What each vendor's NICs, and each framework, put into a launch, and which series go on."""

import subprocess

import pytest

from gate.config.workload import shipped_path

TRAINING, SERVING = "llama-3.1-70b-training", "deepseek-r1-sglang-disagg"
NAMED = {"interface": "eno0"}
BROADCOM = {"preset": "broadcom", "ports": ["bnxt_re0:1", "bnxt_re1:1"], **NAMED}
MELLANOX = {"preset": "mellanox", "ports": ["mlx5_0:1"], **NAMED}
AMD = {"preset": "amd", "ports": ["ionic_0:1"], **NAMED}
AUTO_ON_AMD = {**AMD, "preset": "auto", "gid_index": 1}


@pytest.fixture
def plan(space):
    def planned(workload, fabric, *arguments, **keys):
        space.site(clusters={"lab": {"extends": "mi355x", "fabric": fabric, **keys}})
        return space.gate("plan", workload, "--cluster", "lab", "--offline", "--json", *arguments)

    return planned


def test_broadcoms_serving_variables_and_host_libraries_each_go_where_they_belong(plan):
    training, serving = (plan(name, BROADCOM).json["launches"][0] for name in (TRAINING, SERVING))
    assert training["env"]["NCCL_IB_QPS_PER_CONNECTION"] == "4"
    assert "NCCL_GDR_FLUSH_DISABLE" not in training["env"]
    assert "source=<node-lib>/libibverbs.so.1," in " ".join(training["command"])
    assert serving["env"]["NCCL_IB_QPS_PER_CONNECTION"] == "1"
    assert serving["env"]["NCCL_GDR_FLUSH_DISABLE"] == "1"
    assert "libibverbs" not in " ".join(serving["command"])


def test_a_sites_host_mounts_replace_the_search_on_the_nodes(plan):
    shown = plan(TRAINING, {**BROADCOM, "host_mounts": ["/opt/verbs:/usr/lib/verbs"]}).json
    assert shown["plan"]["site"]["verbs"] is None
    assert "source=/opt/verbs,destination=/usr/lib/verbs,ro" in " ".join(
        shown["launches"][0]["command"]
    )


@pytest.mark.parametrize("fabric", [AMD, AUTO_ON_AMD])
def test_nothing_switches_the_transport_for_amds_nics_off_unless_it_is_asked_for(plan, fabric):
    shown = plan(TRAINING, fabric, "--candidate", "env:NCCL_NET_PLUGIN=none").json
    baseline, candidate = shown["launches"][:2]
    assert not {"NCCL_NET", "NCCL_NET_PLUGIN"} & baseline["env"].keys()
    assert "-- env -u NCCL_NET_PLUGIN bash" in " ".join(baseline["command"])
    assert candidate["env"]["NCCL_NET_PLUGIN"] == "none"
    assert "-u" not in candidate["command"]
    forced = plan(TRAINING, fabric, env={"NCCL_NET_PLUGIN": "none"}).json["launches"][0]
    assert forced["env"]["NCCL_NET_PLUGIN"] == "none"


@pytest.mark.parametrize(
    ("workload", "fabric", "released", "kept"),
    [
        (TRAINING, MELLANOX, "506e8ff6f2c5", True),
        (SERVING, MELLANOX, "8d30048118eb", True),
        ("rccl-collectives", MELLANOX, "77dc71faabbd", True),
        (SERVING, BROADCOM, "7e24b4737268", True),
        (TRAINING, BROADCOM, "e5009f49a70c", False),
        (TRAINING, AMD, "bcb375a74ebb", False),
        (TRAINING, AUTO_ON_AMD, "6c64cd53f97a", False),
    ],
)
def test_only_a_changed_measurement_starts_a_new_series(plan, workload, fabric, released, kept):
    """`released` is the fingerprint that the release of format 1 gives."""
    assert (plan(workload, fabric).json["plan"]["fingerprint"] == released) == kept


def test_other_sizes_for_a_collective_start_a_new_series(plan, space):
    def fingerprint(variants):
        text = f"name: own\nextends: rccl-collectives\nvariants: {{{variants}}}"
        space.write("workloads/own.yaml", text)
        return plan("own", MELLANOX).json["plan"]["fingerprint"]

    edits = ["all-reduce-1GiB: {args: [all_reduce_perf, -d, half]}", "sendrecv-1GiB: {args: [x]}"]
    assert len({fingerprint(variants) for variants in ("", *edits)}) == 3


OWN_SIZES = "variants:\n" + "".join(
    f"  all-reduce-{size}: {{args: [all_reduce_perf], point: {size}}}\n"
    for size in ("1MiB", "32MiB", "1GiB")
)


@pytest.mark.parametrize(
    ("text", "released", "added", "seconds"),
    [
        ("launch_time: 2m", "6c20b8731b21", [], 120),
        (OWN_SIZES, "9e50d62274e4", ["all-reduce"], 90),
        ("files: own", "116f97172303", [], 90),
    ],
    ids=["time", "variants", "script"],
)
def test_a_file_that_extends_the_collectives_keeps_its_launches_and_series(
    plan, space, text, released, added, seconds
):
    space.write("workloads/own/run.sh", 'exec "$1" -b 1M -e 1G -f 32 -g 1 -n 50\n')
    space.write("workloads/own.yaml", f"name: own\nextends: rccl-collectives\n{text}")
    planned = plan("own", MELLANOX).json["plan"]
    names = ["all-gather", "reduce-scatter", "sendrecv", *added]
    assert [(r["name"], r["seconds"]) for r in planned["recipes"]] == [(n, seconds) for n in names]
    assert planned["fingerprint"] == released


def test_sockets_are_ruled_out_or_warned_of_where_no_proof_would_see_them(plan, space):
    def outcome(fabric, **keys):
        planned = plan("scripted", fabric, **keys).json["plan"]
        warned = any("nothing proves the transport" in each for each in planned["warnings"])
        return planned["recipes"][0]["env"].get("NCCL_NET"), warned

    auto = {"preset": "auto"}
    space.workload(image="example.org/own:1")
    assert outcome(auto) == ("IB", False)
    assert outcome(auto, env={"NCCL_NET": "own"}) == ("own", False)
    assert outcome(AMD) == outcome(AUTO_ON_AMD) == (None, True)
    space.workload(image="example.org/own:1", proofs=["transport"])
    assert outcome(auto) == outcome(AMD) == (None, False)
    assert outcome(auto, waivers={"transport": "it is not logged"}) == ("IB", False)


@pytest.mark.parametrize(
    ("value", "checked"), [("=eno0", "eno0"), ("^lo,docker0", None), ("en", None)]
)
def test_the_route_is_checked_only_for_the_fabrics_own_interface(plan, value, checked):
    shown = plan(SERVING, BROADCOM, env={"NCCL_SOCKET_IFNAME": value}).json
    assert shown["plan"]["site"]["default_route_via"] == checked


def test_the_collectives_script_lets_a_variant_choose_its_sizes(plan):
    recipes = {r["name"]: r for r in plan("rccl-collectives", MELLANOX).json["plan"]["recipes"]}
    script = shipped_path("workloads/rccl-collectives/run.sh")
    for name in ("all-reduce", "all-to-all"):
        words = subprocess.check_output(["bash", script, "echo", *recipes[name]["command"][3:]])
        options = dict(zip(*[iter(words.decode().split())] * 2, strict=True))
        assert (options["-b"], options["-f"], options["-e"]) == ("2M", "8", "1G")
        assert [v["point"] for v in recipes[name]["variants"]] == ["2MiB", "128MiB", "1GiB"]


@pytest.mark.parametrize(
    ("fabric", "key"),
    [
        ({"preset": "auto", **NAMED}, "ports"),
        ({"preset": "broadcom", "ports": ["bnxt_re0:1"]}, "interface"),
        ({**AMD, "preset": "auto"}, "gid_index"),
    ],
)
def test_sglang_is_refused_where_its_script_would_use_another_sites_names(plan, fabric, key):
    done = plan(SERVING, fabric)
    assert done.status == 2
    assert f"lab does not name its fabric's `{key}`" in done.text


def test_sglang_gets_its_guards_and_has_the_default_route_checked(plan):
    shown = plan(SERVING, BROADCOM, env={"BARRIER_TIMEOUT_SECONDS": 60}).json
    env = shown["launches"][0]["env"]
    assert env["SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"] == "0"
    assert (env["TORCH_NCCL_ASYNC_ERROR_HANDLING"], env["BARRIER_TIMEOUT_SECONDS"]) == ("1", "60")
    assert "AITER_JIT_DIR" not in env
    assert shown["plan"]["site"]["default_route_via"] == "eno0"


def test_what_sglang_derives_follows_each_sides_variables(plan):
    changes = ["--candidate", "env:NCCL_IB_GID_INDEX=3", "--candidate", "env:NCCL_IB_HCA==rdma1:1"]
    sides = [launch["env"] for launch in plan(SERVING, AMD, *changes).json["launches"]]
    derived = [(env["MORI_IB_GID_INDEX"], env["IB_DEVICES"]) for env in sides]
    assert derived == [("1", "ionic_0"), ("3", "rdma1")]
    refused = plan(SERVING, AMD, "--candidate", "env:NCCL_IB_HCA=^ionic_7")
    assert "with the variables of the candidate, lab does not name" in refused.text


def test_logging_that_may_slow_a_side_is_off_and_warned_of(plan):
    quiet = plan(TRAINING, MELLANOX).json
    assert quiet["launches"][0]["env"]["NCCL_DEBUG_SUBSYS"] == "NET,GRAPH,ENV"
    assert quiet["plan"]["warnings"] == []
    loud = plan(TRAINING, MELLANOX, "--candidate", "env:NCCL_DEBUG_SUBSYS=^COLL,TUNING").json
    assert "the candidate, RCCL logs INIT, where" in loud["plan"]["warnings"][0]
    blind = plan(TRAINING, MELLANOX, "--candidate", "env:NCCL_DEBUG_SUBSYS=ENV")
    assert (blind.status, "without NET in NCCL_DEBUG_SUBSYS" in blind.text) == (2, True)
