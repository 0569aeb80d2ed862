"""Workload files as people type them."""

import json
import math

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from gate.config.loader import schema_text
from gate.config.workload import find_workload, load_workload, shipped_path, workload_files
from gate.core.durations import parse_duration, slurm_time
from gate.core.errors import InputError

PLAIN = """\
name: mine
required_nodes: 2
time_limit: "00:10:00"
command: [bash, train.sh]
log_format: megatron
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="mine.yaml"):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_workload(file, tmp_path)

    return write_and_load


def findings(workload):
    return [(finding.line, finding.cause, finding.fix) for finding in workload.document.findings]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-16"),
        PLAIN.replace(": 2", ': "2"').replace("megatron", "Megatron"),
        "---\n" + PLAIN + "env:\n  # A: 1\ntags:\n",
    ],
)
def test_a_file_as_it_is_saved_reads_like_a_clean_one(load, content):
    workload = load(content)
    assert findings(workload) == []
    assert (workload.required_nodes, workload.time_limit) == (2, 600)
    assert (workload.command, workload.log_format) == (("bash", "train.sh"), "megatron")


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("30:00", 1800),
        ("4:00:00", 14400),
        ("04:00:00", 14400),
        ("2-12", 216000),
        ("1-02:30", 95400),
        ("1-02:30:15", 95415),
        ("UNLIMITED", math.inf),
        ("1h30m", 5400),
    ],
)
def test_every_slurm_time_form_has_slurms_meaning(load, quote, text, seconds):
    assert load(PLAIN.replace('"00:10:00"', quote + text + quote)).time_limit == seconds


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**7))
def test_a_time_limit_is_rounded_up_by_less_than_a_minute(seconds):
    assert 0 <= parse_duration(slurm_time(seconds)) - seconds < 60


def test_values_of_variables_stay_as_typed(load):
    env = load(PLAIN + "env: {A: 010, B: 1.10, C: off, D: 1e5, E: True, F: 12:30, G: ''}").env
    assert list(env.values()) == ["010", "1.10", "off", "1e5", "True", "12:30", ""]


def test_all_findings_come_at_once_with_line_and_nearest_name(load):
    workload = load(PLAIN + "tolerence: 0.05\nsteps: 5\nsteps: many\nstall_timeout: 5\n")
    assert findings(workload) == [
        (6, "unknown key `tolerence`", "did you mean `tolerance`?"),
        (8, "duplicate key `steps`, first given on line 7", "keep one of them"),
        (8, "`steps` must be a whole number, not 'many'", "write it like 2"),
        (
            9,
            "`stall_timeout` must be a length of time with its unit, not '5'",
            "write it like 30s, 5m, 2h or 00:05:00",
        ),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("env: {NCCL_DEBUG=WARN}", "`env.NCCL_DEBUG=WARN` has no value"),
        ("env: {NCCL_DEBUG_SUBSYS: INIT,NET}", "`env.NET` has no value"),
        ("env: {MY VAR: 1}", "'MY VAR' is no valid name"),
        ("architectures: {MI300X: {tolerance: 0.1}}", "'MI300X' is no valid name"),
        ("env: [A=1]", "`env` must be a mapping"),
        ("tolerance: 3", "between 0 and 1"),
        ("model: {layers: 80}", "`model` lacks `hidden`"),
        ("source: {git: x}", "`source` lacks `commit`"),
        ("allowed_nodes: [4, many]", "whole number"),
        ("variants: {BF16: {arg: [x]}}", "unknown key `variants.BF16.arg`"),
        ("extends: llama-3.1-70b-trainig", "no workload is called"),
        ("extends: mine", "circle"),
    ],
)
def test_a_slip_is_named(load, line, cause):
    found = findings(load(PLAIN + line))
    assert found[0][0] == 6
    assert cause in found[0][1]


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{last}'] * 9)}]\n"
    for last, name in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BOMB, "aliases"),
        ("a: &a [*a]", "nested"),
        ("a: " + "[" * 50_000, "nested"),
        ("# " + "x" * 300_000, "larger than"),
        (b"name: caf\xe9", "UTF-8"),
        ("env:\n\tA: 1", "tabs"),
        ("name: a\nsteps:\N{NO-BREAK SPACE}3\nb: 1", "no-break space"),
        ("- a", "mapping"),
    ],
    ids=lambda value: value[:10],
)
def test_a_file_that_cannot_be_read_is_refused(load, content, cause):
    with pytest.raises(InputError, match=cause):
        load(content)


KEYS = st.sampled_from([*json.loads(schema_text("workload"))["properties"], "git", "A"])
VALUES = st.recursive(
    st.sampled_from([None, "", "x", "2", "-1", "0.5", "nan", "4:00", True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=3))
def test_whatever_the_keys_hold_the_answer_is_findings(tmp_path_factory, changes):
    folder = tmp_path_factory.getbasetemp()
    (folder / "any.yaml").write_text(yaml.safe_dump(yaml.safe_load(PLAIN) | changes))
    workload = load_workload(folder / "any.yaml", folder)
    assert workload.document.findings or (workload.command and workload.required_nodes > 0)


def test_extends_merges_mappings_and_null_removes(load):
    workload = load(
        "name: mine\nextends: llama-3.1-70b-training\ntolerance: 5%\n"
        "env: {A: 1, NCCL_NET_PLUGIN: null}\nvariants: {FP8: null}\narchitectures: null\n"
    )
    assert findings(workload) == []
    assert list(workload.env) == ["PET_RDZV_CONF", "A"]
    assert list(workload.variants) == ["BF16"]
    assert workload.allowed_nodes == (4, 16, 32, 44)
    assert workload.local_form().tolerance == 0.05


def test_a_child_that_sets_its_nodes_runs_at_no_other_scale(tmp_path):
    pp4 = load_workload(find_workload("llama-3.1-70b-pp4-training", tmp_path), tmp_path)
    assert (pp4.required_nodes, pp4.allowed_nodes, pp4.local_form().allowed_nodes) == (2, (), ())


def test_a_sites_file_may_hide_and_extend_a_shipped_one(tmp_path):
    (tmp_path / "workloads").mkdir()
    name = "llama-3.1-70b-training"
    (tmp_path / "workloads" / f"{name}.yml").write_text(f"name: {name}\nextends: {name}\nsteps: 9")
    workload = load_workload(find_workload(name, tmp_path), tmp_path)
    assert (findings(workload), workload.steps, workload.family) == ([], 9, "megatron")


@pytest.mark.parametrize("kind", ["workload", "site", "expectations"])
def test_the_schemas_are_valid(kind):
    assert Draft202012Validator.check_schema(json.loads(schema_text(kind))) is None


def test_an_editor_finds_no_fault_in_the_shipped_files(tmp_path):
    files = [("workload", file) for file in workload_files(tmp_path).values()]
    for kind, file in [*files, ("site", shipped_path("site.yaml"))]:
        validator = Draft202012Validator(json.loads(schema_text(kind)))
        assert [e.message for e in validator.iter_errors(yaml.safe_load(file.read_text()))] == []
