"""A site's and a user's own options for sbatch."""

from pathlib import Path

import pytest

from gate.core.errors import InputError
from gate.core.plan import JobRequest
from gate.slurm.options import apply_options, find_dropped_variables, parse_options
from gate.slurm.script import job_script, read_directives

USUAL = JobRequest(2, "04:00:00", "01:00:00", 8, partitions=("gpu",), exclude=("n[1-2]",))


def directives(*layers):
    request = USUAL
    for options in layers:
        request = apply_options(request, parse_options(options))
    return read_directives(job_script(request, "name", Path("/run"), ["true"]))


@pytest.mark.parametrize(
    "texts",
    [
        ["--qos=high", "--comment=a b"],
        ["--qos", "high", "--comment", "a b"],
        ["--qos high", '--comment="a b"'],
        ["-qhigh --comment 'a b'"],
        ["#SBATCH -q high", " #SBATCH --comment='a b' "],
        ["--qos=low", "--comment=a b", "-q", "high"],
    ],
)
def test_every_spelling_means_the_same(texts):
    assert parse_options(texts) == {"qos": "high", "comment": "a b"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--requeue", "--requeue is refused: a requeued job"),
        ("--req", "--requeue is refused"),
        ("--mem=1G --requeue", "--requeue is refused"),
        ("--comment=x\n--array=1-4", "--array is refused"),
        ("-a1-4", "--array is refused"),
        ("-Hs", "--oversubscribe is refused"),
        ("--exclusive=user", "would disturb"),
        ("--export=NONE", "pass_env"),
        ("-N 4", "the gate's own --nodes"),
        ("--gpus-per-task=1", "all of that node's GPUs"),
        ("-n1", "would leave some of the 2 nodes out"),
        ("--part=a", "may be short for --partition"),
        ("--mem", "has no value"),
        ("mem=1G", "write --mem=1G"),
        ("-mem=1G", "two dashes"),
        ("--time=soon", "not a length of time"),
        ("--nodelist=n[1-", "no list of nodes"),
        ("--nodelist=n[4-1],n7", "no list of nodes"),
        ("--nodelist=./absent", "cannot be read"),
        ("-w n3 -x n3", "both named and excluded"),
    ],
)
def test_what_is_refused_is_explained(text, words):
    with pytest.raises(InputError, match=words):
        directives([text])


@pytest.mark.parametrize(
    ("site", "user", "expected"),
    [
        ([], [], {"mem": "0", "gres": "gpu:8"}),
        (["--mem=1500G"], [], {"mem": "1500G"}),
        (["--mem=1500G"], ["--mem-per-gpu=100G"], {"mem": None, "mem-per-gpu": "100G"}),
        (["--mem=1500G"], ["--mem="], {"mem": None}),
        ([], ["-n16", "--comment=rccl -b develop"], {"ntasks": "16", "begin": None}),
        ([], ["#SBATCH -q high  # fast", "--comment", "a=b"], {"qos": "high", "comment": "a=b"}),
        ([], ["-x", "n7", "-x", "n8"], {"exclude": "n[1-2],n7,n8"}),
        (["-x", "n7"], ["--exclude="], {"exclude": None}),
        (["--gres=nvme:1"], [], {"gres": "gpu:8,nvme:1"}),
        (["--gres=gpu:mi355x:8"], [], {"gres": "gpu:mi355x:8"}),
        (["--gpus-per-node=8"], [], {"gres": None, "gpus-per-node": "8"}),
        (["--reservation=a"], ["--reservation="], {"reservation": None}),
        ([], ["-p", "a,b", "--nice", "-5"], {"partition": "a,b", "nice": "-5"}),
        ([], ["-t", "30"], {"time": "00:30:00", "time-min": "00:30:00"}),
        ([], ["-w", "n[2-3]", "-x", "n9"], {"nodelist": "n2,n3", "exclude": "n1,n9"}),
        (["--wait-all-nodes=1", "--site-plugin"], [], {"wait-all-nodes": "1", "site-plugin": ""}),
    ],
)
def test_the_user_is_above_the_site_and_the_site_above_the_gate(site, user, expected):
    found = directives(site, user)
    assert {name: found.get(name) for name in expected} == expected


def test_a_node_list_may_be_a_file(tmp_path):
    (tmp_path / "nodes").write_bytes(b"\xef\xbb\xbfn7\r\nn[08-09] # rack 2\r\nn7\r\n")
    assert directives([f"--nodelist={tmp_path}/nodes"])["nodelist"] == "n7,n08,n09"


def test_each_ignored_variable_is_named_with_its_option():
    shell = {"SBATCH_RESERVATION": "ours", "SBATCH_TIMELIMIT": "90", "SBATCH_REQUEUE": "1"}
    said = find_dropped_variables(USUAL, shell | {"SBATCH_PARTITION": "gpu", "HOME": "/h"})
    requeue, reservation, limit = said
    assert "--requeue is refused" in requeue
    assert "SBATCH_RESERVATION is set, and the gate ignores it: give --reservation=" in reservation
    assert "--sbatch-option=--time=90" in limit


def test_the_plan_shows_the_choices_and_wrong_ones_submit_nothing(space):
    space.site({"sbatch_options": "--comment=site"})
    space.workload()
    shown = space.gate(
        "plan", "scripted", "--reservation=r", "--sbatch-option", "--qos=q", "--json"
    )
    asked = read_directives(shown.json["job_script"])
    assert (asked["comment"], asked["reservation"], asked["qos"]) == ("site", "r", "q")
    assert "exec srun --jobid=7 " in space.gate("plan", "scripted", "--jobid=7").stdout
    for wrong in (["--sbatch-option=--requeue"], ["--jobid=7", "--reservation=r"], ["--jobid="]):
        assert space.run(*wrong).status == 2
    assert space.home.run_ids() == []


@pytest.mark.parametrize("keys", [{"sbatch_options": ["--array=1-2"]}, {"pass_env": ["SBATCH_*"]}])
@pytest.mark.parametrize("command", [("validate", "scripted"), ("run", "scripted"), ("doctor",)])
def test_a_sites_wrong_key_is_found_at_its_line(space, keys, command):
    space.site(keys)
    space.workload()
    done = space.gate(*command)
    assert (done.status, "gate.yaml:4:" in done.text) == (2, True), done.text
