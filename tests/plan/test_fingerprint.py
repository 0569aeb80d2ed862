"""Which edits start a new series in the history."""

import json

import pytest

from gate.plan import launch_files
from gate.plan.launch_files import read_launch_files

UNRELATED = ("other.sh", "other.py", "other/train.py", "README.md", "a.yaml", "out/result.json")


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("torchrun --nproc 8 train.py --config a.yaml > out/result.json", {"train.py": ""}),
        ('python "$(dirname "$0")/train.py"  # not other.py', {"train.py": ""}),
        ('echo "unlike other.sh"; python ${SCRIPT:-train.py}', {"train.py": ""}),
        ("python /opt/other.py ../other.py /site/train.py --model other", {"train.py": ""}),
        ("NAME=train\npython $NAME.py $UNKNOWN.py", {"train.py": ""}),
        ("python train_$MODEL.py", {"train_big.py": ""}),
        ("cd src && python other.py", {"src/other.py": ""}),
        ("source ${0%/*}/lib/env", {"lib/env": ". $HERE/more.sh", "lib/more.sh": ". lib/env"}),
        ("for f in steps/*.sh; do . $f; done; ./go", {"steps/1.sh": "", "go": "#!/bin/sh"}),
        ("N=train; python `dirname $0`/$N.py", {"train.py": ""}),
        ('sed "s/ #.*//" a.yaml | bash -e inner', {"inner": ""}),
        (
            "mpirun -n 2 bin/bench | awk -f sum.awk",
            {"bin/bench": "\x7fELF other.py", "sum.awk": ""},
        ),
        ("python -m pkg", {"pkg/__main__.py": "from . import a", "pkg/a.py": ""}),
        ("python -mtrain", {"train.py": ""}),
        ("(cd other; make); python train.py", {"train.py": ""}),
        ("pushd other\npopd\npython train.py", {"train.py": ""}),
        ("(cd src; X=$(date); python other.py)", {"src/other.py": ""}),
        ("D=$(cd other && pwd); python train.py", {"train.py": ""}),
        ("bash a/go.sh", {"a/go.sh": 'cd "$(dirname "$0")"; python other.py', "a/other.py": ""}),
        ("bash build.sh; python train.py", {"build.sh": "cd other", "train.py": ""}),
        (". enter.sh; python other.py", {"enter.sh": "cd src", "src/other.py": ""}),
        (
            'python "my other.py" a\\ b.py',
            {"my other.py": 'run("c d.sh")', "a b.py": "", "c d.sh": ""},
        ),
        ('cd "my src"; bash -c "python other.py"', {"my src/other.py": ""}),
        ('python "$(dirname "$0")/my other.py"', {"my other.py": ""}),
        ("make train", {"Makefile": "train:\n\tcd other\n\t@python train.py", "train.py": ""}),
        (
            "make -C src",
            {
                "src/Makefile": "include a.mk",
                "src/a.mk": "a:\n\tpython other.py",
                "src/other.py": "",
            },
        ),
        ("python -c 'import train'", {"train.py": ""}),
        ("PYTHONPATH=$PWD/src python t.py", {"t.py": "import os, net as n", "src/net.py": ""}),
        (
            "python train.py",
            {
                "train.py": '"""See other.py."""\nfrom pkg.a import (\n    b,\n    c,\n)',
                "pkg/__init__.py": "# import other",
                "pkg/a/c.py": "from ..d import *",
                "pkg/d.py": 'run([sys.executable, f"{here}/e.py"]); import_module("f")',
                "pkg/e.py": 'print("other.py")',
                "f.py": "",
            },
        ),
    ],
)
def test_what_a_script_leads_to_is_found_and_nothing_else(space, script, files):
    for name, text in {**dict.fromkeys(UNRELATED, ""), "train_small.py": "", **files}.items():
        space.write(name, text)
    space.write("run.sh", script)
    found = read_launch_files(space.root, ["bash", "run.sh"], {"MODEL": "big"}, "/site")
    assert found.keys() == {"run.sh", *files}


@pytest.fixture
def site(space):
    space.site()
    space.workload(command=["bash", "run.sh"])
    space.write("workloads/run.sh", "true python train.py\nbash trainer.sh\n")
    space.write("workloads/train.py", "import model\n")
    space.write("workloads/model.py", "width = 1\n")
    return space


def night(space):
    planned = space.gate("plan", "scripted", "--json").json["plan"]["fingerprint"]
    assert space.run().json["fingerprint"] == planned
    return planned


def test_an_edit_starts_a_series_and_editing_back_returns(site):
    first, run = night(site), site.last.path.name
    for name in UNRELATED:
        site.write(f"workloads/{name}", "# new\n")
    assert night(site) == first
    site.write("workloads/model.py", "width = 2\n")
    second = night(site)
    assert site.gate("run", "--from", run).status == 0
    assert night(site) == second != first
    site.write("workloads/model.py", "width = 1\n")
    assert night(site) == first
    site.write("workloads/model.py", "width = 2\n")
    assert night(site) == second


@pytest.mark.parametrize(
    "line", ["true python {}/train.py", "cd {} && true python train.py", "bash {}/go.sh"]
)
def test_an_edit_to_a_script_outside_the_folder_counts_too(site, line):
    site.write("code/go.sh", 'true python "$(dirname "$0")/train.py"\n')
    site.write("workloads/run.sh", line.format(site.root / "code"))
    fingerprints = set()
    for width in (1, 2):
        site.write("code/train.py", f"width = {width}\n")
        fingerprints.add(site.gate("plan", "scripted", "--json").json["plan"]["fingerprint"])
    assert len(fingerprints) == 2


def test_the_gates_own_code_is_never_found(space):
    assert read_launch_files(space.root, ["python", launch_files.__file__], {}, space.root) == {}


def test_a_series_of_format_1_goes_on_with_the_scripts_of_its_last_run(site, monkeypatch):
    with monkeypatch.context() as release:
        release.setattr("gate.plan.fingerprint.read_launch_files", lambda *_: {})
        site.write("workloads/model.py", "width = 0\n")
        first, oldest = night(site), site.last
        site.write("workloads/model.py", "width = 1\n")
        assert night(site) == first
    for file in site.home.runs.glob("*/plan.json"):
        plan = json.loads(file.read_text())
        del plan["scripts_hash"]
        file.write_text(json.dumps(plan))
    assert site.gate("run", "--from", oldest.path.name).status == 0
    site.write("workloads/model.py", "width = 2\n")
    assert night(site) != first
    site.write("workloads/model.py", "width = 1\n")
    assert [night(site), night(site)] == [first, first]
