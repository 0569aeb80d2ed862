"""The checks before any allocation."""

import shutil
import subprocess

import pytest

from gate.config.site import load_site
from gate.plan.validate import validate_site

PP4 = "llama-3.1-70b-pp4-training"
LLAMA, GPT_OSS = "llama-3.1-70b-training", "gpt-oss-120b-training"


@pytest.fixture
def errors(space):
    def validate(name="scripted", cluster="mi355x", nodes=None, offline=True, severity="error"):
        config = space.root / "gate.yaml"
        site = load_site(config if config.exists() else space.write("gate.yaml", ""))
        report = validate_site(
            site, [name] if name else [], cluster, nodes, space.home.sources, offline
        )
        return [str(finding) for finding in report.findings if finding.severity == severity]

    return validate


def child(space, text, parent=PP4):
    space.write("workloads/scripted.yaml", f"name: scripted\nextends: {parent}\n{text}\n")


def repository(folder, script):
    (folder / "scripts/primus_megatron-lm").mkdir(parents=True)
    (folder / "scripts/primus_megatron-lm/primus_megatron-lm_benchmark_report.sh").write_text(
        script
    )
    git = ["git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "pin"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return f"source: {{git: '{folder}', commit: '{commit}'}}"


@pytest.mark.parametrize("cluster", ["mi355x", "local"])
def test_the_shipped_workloads_are_valid(space, cluster):
    done = space.gate("validate", "--offline", "--cluster", cluster)
    assert (done.status, done.stdout.splitlines()[-1]) == (0, f"7 workloads on {cluster}: valid.")


def test_a_knob_that_is_only_mentioned_is_refused_with_the_other_findings(space):
    space.write("workloads/train.sh", '# set MY_LAYOUT\nsource lib.sh\necho "$USED"\n')
    space.write("workloads/lib.sh", 'echo "$IN_LIBRARY"\n')
    knobs = {"USED": 1, "IN_LIBRARY": 1, "MY_LAYOUT": "pp4"}
    space.workload(command=["bash", "train.sh"], knobs=knobs, tolerence=0.1)
    for done in (space.gate("validate", "scripted"), space.run()):
        assert done.status == 2
        assert "scripted.yaml:13: error: train.sh does not read the knob MY_LAYOUT" in done.text
        assert "unknown key `tolerence`" in done.text
        assert "IN_LIBRARY" not in done.text
    assert not space.home.runs.exists()


def test_on_a_gpu_cluster_the_pinned_script_is_checked_and_fetched_once(space, errors, tmp_path):
    script = "# PRIMUS_EXTRA_ARGS is not supported\necho $PRIMUS_TRAIN_ITERS\n"
    child(space, repository(tmp_path / "MAD", script))
    assert errors(cluster="local") == errors(offline=True) == []
    assert "not checked" in errors(offline=True, severity="notice")[0]
    refusal = errors(offline=False)
    assert len(refusal) == 1
    assert "does not read the knob PRIMUS_EXTRA_ARGS" in refusal[0]
    shutil.rmtree(tmp_path / "MAD")
    assert errors(offline=False) == errors(offline=True) == refusal


def test_a_knob_beyond_the_checkers_limits_is_not_called_dead(space, errors):
    calls = "".join(f"f{n}() {{ f{n + 1}; }}\n" for n in range(40))
    space.write("workloads/deep.sh", f"{calls}f40() {{ echo $PRIMUS_EXTRA_ARGS; }}\nf0\n")
    child(space, "source: null\ncommand: [bash, deep.sh]")
    refusals = errors()
    assert refusals
    assert all("the checker gave up on calls that are nested too deeply" in r for r in refusals)
    assert "never called" not in "".join(refusals)


@pytest.mark.parametrize(
    ("parent", "text", "cause"),
    [
        (LLAMA, "knobs: {PRIMUS_EXTRA_ARGS: --seq_length 16384}", "max_position_embeddings 8192"),
        (LLAMA, "knobs: {PRIMUS_EXTRA_ARGS: --recompute_granularity selective}", "method block"),
        (LLAMA, "model: {sequence: 16384}", None),  # so it runs another configuration
        (GPT_OSS, "env: {PRIMUS_SEQ_LENGTH: 8192}", "max_position_embeddings 4096"),
        (GPT_OSS, "env: {PRIMUS_SEQ_LENGTH: 8192, PRIMUS_MAX_POSITION_EMBEDDINGS: 8192}", None),
        (GPT_OSS, "knobs: {PRIMUS_EXTRA_ARGS: --use_turbo_deepep}", "moe_shared_expert_overlap"),
    ],
)
def test_layouts_are_checked_with_the_values_of_primus_own_files(
    space, errors, parent, text, cause
):
    child(space, text, parent)
    found = errors()
    assert cause in "".join(found) if cause else found == []


def test_a_run_never_leaves_the_knob_check_out(space, errors, tmp_path):
    child(space, f"source: {{git: '{tmp_path / 'nowhere'}'}}\nimage: localhost/none:1")
    assert errors(offline=False) == []
    done = space.gate("run", "scripted", "--cluster", "mi355x", "--json")
    assert (done.status, done.json["cause"]["kind"], done.json["job_id"]) == (3, "source", None)


@pytest.mark.parametrize(
    ("text", "cluster", "cause"),
    [
        ("knobs: {PRIMUS_EXTRA_ARGS: --pipeline_model_parallel_size 4}", "mi355x", "FSDP2"),
        ("knobs: {PRIMUS_EXTRA_ARGS: --pipeline-model-parallel-size 4}", "mi355x", "silently drop"),
        ("knobs: {PRIMUS_EXTRA_ARGS: --tensor_model_parallel_size 2}", "local", "does not support"),
        ("knobs: {PRIMUS_PP: 4}", "local", "megatron.sh does not read the knob PRIMUS_PP"),
        ("time_limit: 2:00:00", "mi355x", 'write time_limit: "02:59:00"'),
        ("steps: 50", "mi355x", "3 pairs of every variant"),
        ("env: {NCCL_DEBUG: WARN}", "mi355x", "NCCL_DEBUG=INFO"),
        ("env: {HF_TOKEN: hf_abc}", "mi355x", "is a secret"),
        ("architectures: {gfx950: {env: {HF_TOKEN: hf_abc}}}", "mi355x", "is a secret"),
        ("env: {NODE_RANK: 0}", "mi355x", "sets NODE_RANK itself"),
        ("gpus_per_node: 16", "mi355x", "have 8 GPUs"),
        ("architectures: {gfx942: {skip: {FP9: no}}}", "mi355x", "did you mean `FP8`"),
    ],
)
def test_a_change_that_would_waste_the_allocation_is_refused(space, errors, text, cluster, cause):
    child(space, text)
    found = errors(cluster=cluster)
    assert "scripted.yaml:3: error" in found[0] or "pp4-training.yaml" in found[0]
    assert cause in found[0]


def test_nodes_must_be_a_scale_of_the_workload(errors):
    assert errors("llama-3.1-70b-training", nodes=16) == []
    assert "runs on 2 nodes (`required_nodes`), not 4" in errors(PP4, nodes=4)[0]


@pytest.mark.parametrize("name", ["gpt-oss-120b-training", "rccl-collectives"])
def test_a_workload_for_gpus_alone_is_refused_on_the_local_cluster(errors, name):
    assert "no scaled-down form" in errors(name, cluster="local")[0]


def test_a_shipped_workload_that_does_not_fit_the_site_is_a_notice_until_it_is_named(space, errors):
    space.write("gate.yaml", "clusters: {small: {extends: mi355x, gpus_per_node: 4}}")
    assert errors(None, cluster=None) == []
    notices = errors(None, cluster=None, severity="notice")
    assert any("gpt-oss-120b-training does not fit small" in notice for notice in notices)
    assert errors("gpt-oss-120b-training", cluster=None)


def test_a_script_that_cannot_start_is_refused(space, errors):
    space.workload(command=["bash", "trainr.sh"])
    assert "did you mean `trainer.sh`" in errors()[0]
    space.write("workloads/trainr.sh", "echo\r\n")
    assert "CRLF" in errors()[0]


def test_a_waived_check_is_a_warning_with_its_reason(space, errors):
    space.site({"waivers": {"knobs": "read through eval"}})
    space.workload(knobs={"UNREAD": 1})
    assert errors(cluster="local") == []
    assert "waived: read through eval" in errors(cluster="local", severity="warning")[0]


def test_a_builds_variables_are_checked_too(space):
    candidate = "env:PRIMUS_EXTRA_ARGS=--pipeline_model_parallel_size 3"
    done = space.gate("plan", PP4, "--offline", "--candidate", candidate)
    assert done.status == 2
    assert "80 layers do not divide by PP3" in done.stderr


def test_an_architecture_sets_a_tolerance_and_leaves_out_a_variant(space):
    space.site(clusters={"older": {"extends": "mi355x", "gpu": "MI300X"}})
    child(space, "architectures: {gfx942: {tolerance: 0.05}}")
    plan = space.gate("plan", "scripted", "--cluster", "older", "--offline", "--json").json["plan"]
    variants = [variant for recipe in plan["recipes"] for variant in recipe["variants"]]
    assert [(variant["name"], variant["tolerance"]) for variant in variants] == [("BF16", 0.05)]
    assert plan["notes"][0].startswith("FP8 is left out on gfx942")


@pytest.mark.parametrize(("stated", "allowed"), [({}, 1200), ({"cold_start": "40m"}, 2400)])
def test_two_hangs_at_start_up_fit_into_a_short_time_limit(space, stated, allowed):
    space.workload(time_limit="1h", **stated)
    assert space.gate("plan", "scripted", "--json").json["plan"]["deadlines"]["startup"] == allowed


def test_a_variant_that_an_architecture_skips_can_be_removed(space):
    space.write(
        "workloads/mine.yaml",
        "name: mine\nextends: llama-3.1-70b-training\nvariants: {FP8: null}\n",
    )
    done = space.gate("validate", "mine", "--offline")
    assert done.status == 0, done.text
