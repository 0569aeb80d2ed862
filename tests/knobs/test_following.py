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


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        ("srun --container-image=a.sqsh --container-env=C,D /opt/train", "CD"),
        ("srun -N 2 --container-env C --container-env=D,E /opt/train", "CDE"),
        ("C=1; srun --container-env=C /opt/train", ""),
        ("srun /opt/train --export C --container-env=D", ""),
        ("srun --export=ALL,C /opt/train", "C"),
        ("sbatch job.sh", "AB"),
        ("sbatch --export=ALL job.sh", "AB"),
        ("sbatch --export=ALL,A=1 job.sh", "AB"),  # beside ALL, the caller's value wins
        ("sbatch --export=A=1 job.sh", ""),
        ("sbatch -J name --export A,B=1 job.sh", "A"),
        ('sbatch --export="A=$C" job.sh', "C"),
        ('sbatch --export="$C" job.sh', "ABC"),
        ("A=${A:-1}; srun --export=NONE bash job.sh", ""),
        ("srun --export=NIL bash job.sh; echo $B", "B"),
        ("sbatch only_a.sh", "A"),
        ("sbatch --export=ALL only_a.sh", "AB"),
        ("bash only_a.sh", "AB"),
    ],
)
def test_slurm_passes_on_what_its_options_list(tmp_path, line, reads):
    only_a = "#!/bin/bash\n#SBATCH -N 2 --export=A\necho $A $B\n#SBATCH --export=ALL"
    write(tmp_path, {"run.sh": line, "job.sh": "echo $A $B", "only_a.sh": only_a})
    assert "".join(read_knobs(tmp_path / "run.sh").reads) == reads


def test_a_knob_that_export_leaves_out_is_explained(tmp_path):
    write(tmp_path, {"run.sh": "\nsbatch --export=NONE job.sh", "job.sh": "echo $A $SLURM_X"})
    knobs = read_knobs(tmp_path / "run.sh")
    assert list(knobs.reads) == ["SLURM_X"]
    assert (knobs.dead["A"].reason, knobs.dead["A"].place.line) == ("not passed on by --export", 2)


def test_a_line_gets_one_warning_however_many_paths_reach_it(tmp_path):
    flags = "".join(f'[ -n "$A{n}" ] && F="$F --{n}"\n' for n in range(4))
    write(tmp_path, {"run.sh": f'F=""\n{flags}eval "python3 /image/train.py $F"'})
    (warning,) = read_knobs(tmp_path / "run.sh").list_warnings()
    assert "run.sh:6: not followed: python3 /image/train.py" in warning


def test_a_script_that_many_lines_start_gets_one_warning(tmp_path):
    starts = "".join(f"bash runner/cli --model {n}\n" for n in range(40))
    write(tmp_path, {"run.sh": f"{starts}bash other.sh"})
    many, one = read_knobs(tmp_path / "run.sh").list_warnings()
    assert many.endswith(":1: not followed: bash runner/cli --model 0 (40 lines name runner/cli)")
    assert one.endswith(":41: not followed: bash other.sh")


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("".join(f"f{n}() {{ f{n + 1}; }}\n" for n in range(40)) + "f40() { last; }; f0", "deeply"),
        ("if true; then " * 300 + "last" + "; fi" * 300, "deeply"),
        (f"for f in {' '.join(f'f{n}' for n in range(70))} last; do $f; done", "64 forms"),
        (f"eval ': {'x' * 20_000}; last'", "20,000 characters"),
        ('run() { "$1"; }\n' + "".join(f"run a{n}\n" for n in range(501)) + "run last", "500 ways"),
    ],
    ids=["calls", "blocks", "forms", "length", "runs"],
)
def test_giving_up_is_said_and_is_not_called_dead_code(tmp_path, code, limit):
    write(tmp_path, {"run.sh": "last() { echo $X; }\n" + code})
    knobs = read_knobs(tmp_path / "run.sh")
    assert limit in knobs.given_up.text
    assert "the checker gave up on" in knobs.list_warnings()[0]
    assert knobs.dead["X"].reason == "read only in code that the checker did not get to"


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
