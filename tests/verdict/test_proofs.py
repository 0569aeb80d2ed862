"""Each proof, on small logs in the real wordings and on the corpus's real ones."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from gate.core.plan import Recipe, Rules
from gate.core.records import Allocation, Launch, Point, PreparedBuild, Step
from gate.core.rundir import RunFolder
from gate.logs.dedup import DedupedLog
from gate.verdict.proofs import LaunchEvidence, prove

OURS, OTHER = "a" * 64, "b" * 64
HASH = f"gate: loaded library {OURS} /opt/rocm/lib/librccl.so.1\n"
BANNER = "RCCL version : 2.30.4-HEAD:e711c9e\n"
INFO = "node01:4529:4530 [7] NCCL INFO "
PRIMUS = (
    "[\x1b[32m20260822 10:00:00\x1b[0m][rank-0/16]\x1b[34m[DEBUG] [---utils.py:425] : {}\x1b[0m\n"
)


@pytest.fixture
def proof(tmp_path):
    def proved(name, *logs, planned=None, ranks=None, work=None, before=None, waivers=None):
        """One log for each node, saved as the loop saves it."""
        nodes = tuple(f"n{number}" for number, _ in enumerate(logs, 1))
        folder, launch = RunFolder(tmp_path), Launch(1, 2, "BF16", "baseline", 1, 0, **work or {})
        folder.launch(launch).mkdir(parents=True, exist_ok=True)
        for node, text in zip(nodes, logs, strict=True):
            log = DedupedLog(folder.log(launch, node), 64 << 20)
            log.write(text if isinstance(text, bytes) else text.encode())
            log.close()
        hashes = dict.fromkeys(nodes, (OURS,))
        loaded = {"0": PreparedBuild(hashes=hashes, version="2.30.4", commit="HEAD:e711c9e")}
        plan = SimpleNamespace(rules=Rules(proofs=(name,), waivers=waivers or {}), gpus=16)
        recipe = Recipe("BF16", (), (), arguments=(planned or {},))
        earlier = before and Launch(1, 1, "BF16", "candidate", 1, 0, **before)
        allocation = Allocation(1, nodes=nodes, loaded=loaded)
        return prove(LaunchEvidence(plan, recipe, folder, allocation, launch, ranks, earlier))[0]

    return proved


@pytest.mark.parametrize(
    ("log", "status"),
    [
        (HASH + BANNER, "proved"),
        (HASH + INFO + "RCCL version : 2.30.4-HEAD:e711c9e+\n", "proved"),
        (HASH + "RCCL version 2.30.4+hip6.0 HEAD:e711c9e\n", "proved"),
        (HASH + "RCCL version : 2.30.4-HEA" + INFO + "spliced\n" + BANNER, "proved"),
        (HASH + "RCCL version: 2.27.7\n" + BANNER, "proved"),
        (HASH + BANNER + "RCCL version : 2.30.41-HEAD:e711c9e\n", "contradicted"),
        (HASH + "RCCL version : 2.30.4-release/rocm-rel-7.2:0d2c4fd\n", "contradicted"),
        (HASH + "RCCL version 2.30.4+hip6.0 HEAD:0d2c4fd\n", "contradicted"),
        (HASH + HASH.replace(OURS, OTHER) + BANNER, "contradicted"),
        (HASH.replace(OURS, OTHER), "contradicted"),
        (HASH + INFO + "NCCL version 2.30.4+cuda12.8\n", "proved"),
        (HASH + "NCCL version 2.21.5+cuda12.4\n", "contradicted"),
        (HASH + "unhandled system error, NCCL version 2.21.5\n" + BANNER, "proved"),
        (HASH, "not_found"),
        (BANNER, "not_found"),
    ],
)
def test_library(proof, log, status):
    found = proof("library", HASH + BANNER, log)
    assert (found.status, found.node) == (status, None if status == "proved" else "n2")


def test_a_contradiction_comes_before_what_was_not_found(proof):
    found = proof("library", "", HASH.replace(OURS, OTHER))
    assert (found.status, found.node, found.failed) == ("contradicted", "n2", True)


def test_a_waived_proof_keeps_its_status_and_does_not_fail(proof):
    found = proof("library", "", waivers={"library": "no banner here"})
    assert (found.status, found.waived, found.failed) == ("not_found", "no banner here", False)


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["Using network IB-CAST"], "proved"),
        (["Assigned NET plugin ROCM-IB to comm"], "proved"),
        (["NET/IB : No device found.", "Assigned NET plugin Socket to comm"], "contradicted"),
        (["Using network Socket" + INFO + "spliced"], "contradicted"),
        (["NET/Socket : Using [0]eth0:10.0.0.1<0>", "Using network IB"], "proved"),
        (["Channel 00/0 : 7[e5000] -> 8[5000] [send] via NET/IB/7/GDRDMA"], "proved"),
        (["NET/IB : No device found.", "Using network Socket"], "contradicted"),
        (["Using network IB", "Channel 00/0 : 7[e] -> 8[5] via NET/Socket/0"], "contradicted"),
        (["NET/IB : Using [0]ionic_0:1/RoCE"], "not_found"),
    ],
)
def test_transport(proof, lines, status):
    log = "".join(f"{INFO}{line}\n" for line in lines)
    assert proof("transport", INFO + "Using network IB\n", log).status == status


@pytest.mark.parametrize(
    ("port", "network", "doubted"),
    [("ionic_0", "IB", True), ("ionic_0", "IB-CAST", False), ("mlx5_0", "IB", False)],
)
def test_the_generic_network_on_amds_nics_is_proved_with_a_caveat(proof, port, network, doubted):
    lines = [f"NET/IB : Using [0]{port}:1/RoCE", f"Assigned NET plugin {network} to comm"]
    found = proof("transport", "".join(f"{INFO}{line}\n" for line in lines))
    assert (found.status, found.network, bool(found.caveat)) == ("proved", network, doubted)


STAGES = "pipeline_model_parallel_size"


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ([f"  {STAGES} .................... 4"], "proved"),
        ([f"  virtual_{STAGES} ............ None", f"  {STAGES} .... 4"], "proved"),
        ([f"  {STAGES}        : 1 (int)", f"  {STAGES} .... 4"], "proved"),
        ([f"  {STAGES}        : 4 (int)", f"  {STAGES} .... 1"], "contradicted"),
        ([f"Applying CLI overrides: {{'{STAGES}': 4}}", f"  {STAGES} : 4 (int)"], "not_found"),
    ],
)
def test_megatrons_layout_is_that_of_the_dotted_block(proof, lines, status):
    log = "".join(map(PRIMUS.format, lines))
    assert proof("layout", log, "", planned={STAGES: "4"}).status == status


def test_a_fold_note_is_no_evidence(proof):
    log = f"  {STAGES} .... 4\n[gate: folded 7 more like: {STAGES} .... 4]\n"
    assert proof("layout", log, planned={STAGES: "4"}).status == "proved"


@pytest.mark.parametrize(
    ("printed", "planned", "status"),
    [
        ("fp8", "*fp8*", "proved"),
        ("QuantizationType.NANOO_FP8", "*fp8*", "proved"),
        ("", "*fp8*", "contradicted"),
        ("", "", "proved"),
        ("QuantizationType.NONE", "", "proved"),
        ("fp8", "", "contradicted"),
    ],
)
def test_maxtexts_layout(proof, printed, planned, status):
    log = (
        f"Config param quantization: {printed}\nConfig param quantization_local_shard_count: 1\n"
        "Config param per_device_batch_size: 1.0\nConfig param eval_per_device_batch_size: 5.0\n"
        "Num_devices: 32, shape (1, 1, 32)\n"
    )
    arguments = {"quantization": planned, "per_device_batch_size": "1", "Num_devices": "32"}
    assert proof("layout", log, planned=arguments).status == status
    alone = proof("layout", log, log.replace(": 32", ": 8"), planned={"Num_devices": "32"})
    assert (alone.status, alone.node) == ("contradicted", "n2")


@pytest.mark.parametrize(("size", "status"), [(16, "proved"), (8, "contradicted")])
def test_sglangs_layout(proof, size, status):
    log = (
        f"[10:00:00] server_args=ServerArgs(moe_dense_tp_size=1, tp_size={size}, decode_tp_size=2)"
    )
    assert proof("layout", log, planned={"tp_size": "16"}).status == status


def test_knobs(proof):
    warning = "[WARN] PRIMUS_EXTRA_ARGS are set, but ... so they had no effect on this run.\n"
    assert proof("knobs", "[INFO] Primus CLI knobs from environment\n").status == "proved"
    assert proof("knobs", "", warning).node == "n2"


@pytest.mark.parametrize(
    ("ranks", "status"), [(16, "proved"), (1, "contradicted"), (None, "not_found")]
)
def test_ranks(proof, ranks, status):
    assert proof("ranks", "", ranks=ranks).status == status


def test_work(proof):
    def steps(work):
        return {"steps": (Step(1, work=work),)}

    def passes(*requests):
        return {"points": tuple(Point("con64", 1, "tok/s", work=count) for count in requests)}

    assert proof("work", "", work=steps(128), before=steps(128)).status == "proved"
    assert proof("work", "", work=steps(64), before=steps(128)).status == "contradicted"
    assert proof("work", "", work=steps(None)).status == "not_found"
    assert proof("work", "", work=passes(128, 90), before=passes(128)).status == "contradicted"


@pytest.mark.skipif("GATE_CORPUS" not in os.environ, reason="GATE_CORPUS is not set")
@pytest.mark.parametrize(
    ("name", "stages", "layers", "fp8"),
    [
        ("primus/2025-08-plain-megatron-line.log", 1, 32, "None"),
        ("primus/2025-10-inst-avg-3steps.log", 1, 4, "None"),
        ("primus/2026-05-crash-before-first-step.log", 2, 8, "None"),
        ("primus/2026-05-duplicated-lines.log", 1, 27, "e4m3"),
        ("primus/2026-05-profiled.log", 1, 8, "None"),
        ("megatron/rocm-1node-srun.log", 1, 32, "None"),
    ],
)
def test_real_logs_prove_their_layout_and_no_other(proof, name, stages, layers, fp8):
    log = Path(os.environ["GATE_CORPUS"], "logs", name).read_bytes()
    sizes = {
        STAGES: stages,
        "num_layers": layers,
        "world_size": 8,
        "data_parallel_size": 8 // stages,
    }
    planned = {key: str(value) for key, value in sizes.items()} | {"fp8": fp8}
    assert proof("layout", log, planned=planned).status == "proved"
    assert proof("layout", log, planned=planned | {STAGES: "4"}).status == "contradicted"
    assert proof("knobs", log).status == "proved"
