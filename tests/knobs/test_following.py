import pytest

from gate.core.errors import InputError
from gate.knobs.reader import COMMAND, read_command_knobs, read_knobs
from gate.knobs.syntax import Place


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


@pytest.mark.parametrize(
    "line",
    [
        "source job/lib/inner.sh",
        '. "$(dirname "$0")/lib/inner.sh"',
        'source "${BASH_SOURCE[0]%/*}/lib/inner.sh"',
        'D="$(cd "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)"; bash "$D/lib/inner.sh"',
        'D=$(dirname "$(readlink -f "$0")"); exec $D/lib/inner.sh',
        'cd "$(dirname "$0")/lib" || exit 1; ./inner.sh',
        "pushd /; popd; sh -eu -o pipefail job/lib/inner.sh",
        "srun -N 2 --label env A=1 timeout 5m bash job/lib/inner.sh 2>&1 | tee log",
        'bash "${ROOT:-job}/lib/inner.sh"',
        'cmd=(bash job/lib/inner.sh); "${cmd[@]}"',
        'CMD="bash job/lib/inner.sh"; $CMD',
        'run() { "$@"; }; run bash job/lib/inner.sh',
        'for f in job/lib/*.sh; do source "$f"; done',
    ],
)
def test_scripts_are_followed(tmp_path, line):
    write(tmp_path, {"job/run.sh": line, "job/lib/inner.sh": "\necho $X"})
    knobs = read_knobs(tmp_path / "job/run.sh", cwd=tmp_path)
    assert knobs.reads["X"] == Place(tmp_path / "job/lib/inner.sh", 2)
    assert knobs.unfollowed == ()


@pytest.mark.parametrize(
    ("outer", "inner", "read"),
    [
        ("source inner.sh; echo $X", "X=1", False),
        ("bash inner.sh; echo $X", "X=1; exit", True),
        ("X=1 bash inner.sh", "echo $X", False),
        ("X=${X:-1}; bash inner.sh", "echo $X", True),
        ("Y=$X; source inner.sh", "echo $Y", True),
        ("source inner.sh; f", "f() { echo $X; }; return", True),
        ("f() { echo $X; }; bash inner.sh", "f", False),
        ("env -i bash inner.sh", "echo $X", False),
        ("cat inner.sh; bash -n inner.sh", "echo $X", False),
        ("source inner.sh", "source run.sh; bash inner.sh; echo $X", True),
        ("docker run -e X image bash inner.sh", "", True),
        ("docker run -e X=1 image bash inner.sh", "echo $X", False),
    ],
)
def test_scopes(tmp_path, outer, inner, read):
    write(tmp_path, {"run.sh": outer, "inner.sh": inner})
    assert ("X" in read_knobs(tmp_path / "run.sh").reads) == read


def test_what_cannot_be_followed_is_listed(tmp_path):
    write(tmp_path, {"run.sh": 'source gone.sh\nbash "$WHERE/x.sh"\npython3 gone.py\nls'})
    found = [(u.place.line, u.text) for u in read_knobs(tmp_path / "run.sh").unfollowed]
    assert found == [(1, "source gone.sh"), (2, 'bash "$WHERE/x.sh"'), (3, "python3 gone.py")]


def test_a_script_saved_on_windows(tmp_path):
    write(tmp_path, {"run.sh": "\ufeffY=1\r\nif true; then\r\n echo $X $Y\r\nfi\r\n"})
    knobs = read_knobs(tmp_path / "run.sh")
    assert (list(knobs.reads), knobs.syntax_errors) == (["X"], ())
    assert knobs.crlf == (tmp_path / "run.sh",)


def test_a_syntax_error_is_placed_and_the_rest_is_read(tmp_path):
    write(tmp_path, {"run.sh": "echo $X\nif true; then\n"})
    knobs = read_knobs(tmp_path / "run.sh")
    assert "X" in knobs.reads
    assert knobs.syntax_errors


def test_a_missing_script_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"gone\.sh"):
        read_knobs(tmp_path / "gone.sh")


TRAIN = """
import os
from settings import D
def knob(name): return os.environ.get(name)
print(os.environ["A"], os.getenv("B"), knob("C"))
os.environ["WRITTEN"] = "1"  # os.getenv("COMMENT")
"""


@pytest.mark.parametrize(
    ("command", "script", "reads"),
    [
        (["bash", "run.sh"], "run.sh", "XY"),
        (["./run.sh"], "run.sh", "XY"),
        (["env", "X=1", "sh", "-eu", "run.sh"], "run.sh", "Y"),
        (["bash", "-c", "echo $Z; ./run.sh"], COMMAND, "XYZ"),
        (["bash", "-c", "B=1 python train.py"], COMMAND, "ACD"),
        (["python3", "-u", "train.py"], None, "ABCD"),
        (["python3", "-m", "train"], None, "ABCD"),
        (["torchrun", "--nnodes", "2", "train.py"], None, "ABCD"),
        (["all_reduce_perf", "$X"], None, ""),
        ([], None, ""),
    ],
)
def test_commands(tmp_path, command, script, reads):
    settings = "from os import environ\nD = 'D' in environ"
    write(tmp_path, {"run.sh": "echo $X $Y", "train.py": TRAIN, "settings.py": settings})
    knobs = read_command_knobs(command, tmp_path)
    assert knobs.script == (tmp_path / script if isinstance(script, str) else script)
    assert "".join(knobs.reads) == reads
