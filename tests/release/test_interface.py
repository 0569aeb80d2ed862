"""A program that was written against a release works with today's gate."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gate
from tests.release import interface
from tests.release.record import take_steps
from tests.release.stored import RELEASES, Copy


@pytest.fixture
def released(shared):
    return shared.load("interface.json")


def find_narrowing(name, old, new):
    """Yields the ways in which an option or an argument accepts less than it did."""
    if new is None:
        yield f"{name} is gone"
        return
    broken = {
        "takes a value, or no longer does": new["takes_value"] != old["takes_value"],
        "no longer repeats": old["repeats"] and not new["repeats"],
        "is now required": new["required"] and not old["required"],
        "has fewer choices": is_narrower(old["choices"], new["choices"]),
        "has another default": old["default"] not in (None, new["default"]),
    }
    yield from (f"{name} {how}" for how, found in broken.items() if found)


def is_narrower(old, new):
    """Of two lists of what is allowed. An empty one allows anything."""
    return bool(new) and not (old and set(old) <= set(new))


def find_missing_keys(old, new):
    # A key that ends in `*` is data, such as a variant whose noise happened to be learnt.
    return [key for key in old if key not in new and not key.endswith("*")]


def check_output(name, old, done):
    assert done.status == old["status"], f"{name}: {done.stderr}"
    assert find_missing_keys(old["keys"], interface.list_keys(done.json)) == [], name


def test_every_command_flag_and_argument_is_still_accepted(shared, released):
    today, breaks = interface.describe_commands(shared), []
    assert released["commands"].keys() <= today.keys()
    for command, described in released["commands"].items():
        old, new = (
            each["options"] | dict(enumerate(each["arguments"], 1))
            for each in (described, today[command])
        )
        for name in old:
            breaks += find_narrowing(f"{command} {name}", old[name], new.get(name))
        added = new.keys() - old.keys()
        breaks += [f"{command} now needs {name}" for name in added if new[name]["required"]]
    assert breaks == []


def test_every_command_can_be_reached(shared, released):
    for command in released["commands"]:
        done = shared.call(*command.split()[1:], "-h")
        assert (done.status, command in done.stdout) == (0, True), command
    assert shared.call("--help").status == shared.call("--version").status == 0


@pytest.mark.parametrize("kind", ["workload", "site", "expectations"])
def test_every_yaml_key_and_value_is_still_accepted(shared, released, kind):
    today = interface.describe_schema(shared, kind)
    assert released["schemas"][kind].keys() <= today.keys()
    for key, old in released["schemas"][kind].items():
        new = today[key]
        assert not is_narrower(old.get("types"), new.get("types")), key
        assert not is_narrower(old.get("values"), new.get("values")), key
        assert set(new.get("required", ())) <= set(old.get("required", ())), key


def test_a_workload_needs_no_more_keys_than_it_did(shared, tmp_path):
    # The schema cannot show this: it leaves the required keys to `extends`.
    file = tmp_path / "least.yaml"
    file.write_text(
        'name: least\nrequired_nodes: 1\ntime_limit: "01:00:00"\n'
        "command: [train]\nlog_format: megatron\n"
    )
    done = shared.call("validate", file)
    assert done.status == 0, done.stdout


def test_the_python_functions_take_the_same_arguments(released):
    for name, old in released["functions"].items():
        new = interface.describe_function(name)
        assert name in gate.__all__
        assert new[: len(old)] == old
        assert all(each["default"] or "VAR_" in each["kind"] for each in new[len(old) :])


def test_the_other_commands_print_every_key(copy):
    released = copy.load("interface.json")
    for command, old in released["outputs"].items():
        check_output(command, old, copy.call(*command.split()))
    assert copy.call("knobs", "workloads/suite/run.sh", "--json").json == released["knobs"]


@pytest.mark.parametrize(
    ("verdict", "milliseconds", "last_line"),
    [
        ("pass", [1000] * 3, ""),
        ("improved", [800] * 3, ""),
        ("regression", [1200] * 3, ""),
        ("inconclusive", [1200], ""),
        ("error", [1000] * 3, "Segmentation fault (core dumped)"),
    ],
)
def test_each_verdict_has_its_exit_status(
    shared, released, tmp_path, verdict, milliseconds, last_line
):
    arguments = []
    for number, candidate in enumerate(milliseconds):
        for side, took in (("baseline", 1000), ("candidate", candidate)):
            steps = range(1, 4 if last_line else 13)
            lines = [
                f" iteration {n}/ 12 | elapsed time per iteration (ms): {took}.0 |" for n in steps
            ]
            log = tmp_path / f"{side}-{number}.log"
            log.write_text("\n".join([*lines, last_line, ""]))
            arguments += [f"--{side}", log]
    done = shared.call("compare", *arguments, "--noise", "0.005", "--json")
    assert (done.json["verdict"], done.status) == (verdict, released["exit_codes"][verdict])


def test_the_variables_choose_the_site_the_home_and_the_summary(shared, tmp_path):
    assert shared.call("status", "--json", GATE_HOME=str(tmp_path)).json == []
    site = tmp_path / "other.yaml"
    site.write_text("schedules: {other: {legs: [{workload: rccl-collectives}]}}")
    listed = shared.call("schedule", "list", "--json", GATE_CONFIG=str(site)).json
    assert "other" in [schedule["name"] for schedule in listed]
    summary = tmp_path / "summary.md"
    result = shared.call("attach", "last", "--json", GITHUB_STEP_SUMMARY=str(summary)).json
    assert result["workload"] in summary.read_text()


def test_no_verdict_cause_or_variable_is_renamed(released):
    # Most need a fault to show themselves, so this only looks for their names in the code.
    code = "".join(file.read_text() for file in Path(gate.__file__).parent.rglob("*.py"))
    words = [word for words in released["words"].values() for word in words]
    assert [word for word in words if not re.search(rf"\"{word}[\"=]", code)] == []


def test_the_modules_that_stored_runs_call_still_start(shared, released):
    place = {"NODE_RANK": "0", "NNODES": "1", "GPUS_PER_NODE": "1"}
    env = shared.env | place | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    for module in released["modules"]:
        # A refused setting ends the trainer before it loads torch or JAX.
        command = [sys.executable, "-m", module, "steps=0", "train_iters=0"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert (done.returncode, "train_iters" in done.stderr) == (2, True), done.stderr


@pytest.mark.slurm
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_new_runs_print_and_store_every_key(release, tmp_path):
    copy = Copy(release, tmp_path).unpack(["site"])
    shutil.rmtree(copy.site / "baselines")
    released = copy.load("interface.json")
    # Left out: steps that show no further keys, and those that need containers.
    skipped = ("same_build", "pass", "regression", "set_aside", "library", "accepting_library")
    steps = {name: step for name, step in released["steps"].items() if name not in skipped}
    # The scheduled run stands in for the runs that are left out.
    commands = {
        name: re.sub("{(pass|set_aside)}", "{scheduled}", step["command"])
        for name, step in steps.items()
    }
    outcomes, _ = take_steps(copy, commands)
    for name, old in steps.items():
        check_output(name, old, outcomes[name])
    today = interface.list_record_keys(copy)
    for kind, keys in released["records"].items():
        assert find_missing_keys(keys, today.get(kind, ())) == [], kind
