"""Each verdict is checked against bash: X is read exactly if changing it changes the output."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.knobs.reader import read_knobs

READ = [
    'echo "$X"',
    "X=${X:-1}; echo $X",
    "export X=${X:-1}; /usr/bin/env",
    "X=${X:-1}; export X; /usr/bin/env",
    "Y=$X; Z=a$Y; echo $Z",
    "export Y; Y=$X; /usr/bin/env | grep ^Y=",
    "set -a; Y=$X; /usr/bin/env | grep ^Y=",
    "Y=$X env | grep ^Y=",
    "if [ -d /no ]; then X=1; fi; echo $X",
    "if [ -d /no ]; then X=1; elif [ -d / ]; then :; else X=2; fi; echo $X",
    "[ -d /no ] && X=1; echo $X",
    "case a in b) X=1;; esac; echo $X",
    "case a in a) Y=$X;& b) echo $Y;; esac",
    "(X=1); echo $X",
    "X=1 | cat; echo $X",
    "X=1 & wait; echo $X",
    "Y=$(X=1); echo $X",
    "X=1 true; echo $X",
    "X=1 echo $X",
    "echo a | read X; echo $X",
    ': "${X:=d}"; echo $X',
    "echo ${X:+set}",
    "echo ${#X}",
    "echo ${NO:-${X}}",
    "echo \"${NO:-'$X'}\"",
    "Y=a7b; echo ${Y#a$X} ${Y/$X/c}",
    "Y=abcdefghijk; echo ${Y:X}",
    "echo $((X+1))",
    "echo $((10#${X:-0}))",
    "((X)) && echo on",
    "let Y=X+1; echo $Y",
    "for ((i=0; i<X; i++)); do echo; done",
    "a=(0 1 2 3 4 5 6 7); echo ${a[X]}",
    "[[ -v X ]] && echo on",
    "test -v X && echo on",
    "[[ X -gt 1 ]] && echo on",
    "[[ 7 =~ ^$X$ ]] && echo on",
    "case 7 in $X) echo on;; esac",
    "printenv X",
    "cat <<E\n$X\nE",
    "cat <<-E\n\t$X a\n\tE",
    'cat <<E\n{"a": "$((X+1))"}\nE',
    "cat <<E\n'`echo $X`'\nE",
    "cat <<E | tr a b\na\n  $X\nE",
    "bash <<'E'\necho $X\nE",
    "cat <<'E' | bash\necho $X\nE",
    'read -r -a Y <<< "$X"; echo "${Y[@]}"',
    "A=a; B=b; echo $A$B/$X.txt",
    "X+=a; echo $X",
    'a=(); a+=(--n "$X"); echo "${a[@]}"',
    "f() { echo $X; }; f",
    "f() { g; }; g() { echo $X; }; f",
    "f() { local X=1; }; f; echo $X",
    "f() { local X=${X:-1}; echo $X; }; f",
    "f() { Y=$X; }; f; echo $Y",
    "f() { echo $Y; }; Y=1; f; Y=$X; f",
    "f() { [ -d / ] && return; X=1; }; f; echo $X",
    "f() { local -n r=X; echo $r; }; f",
    "f() { echo $X; [ -d /no ] && f; }; f",
    "f() { echo $X; }; trap f EXIT",
    "trap f EXIT; f() { echo $X; }; exit",
    "trap 'echo $Y' EXIT; Y=$X",
    "f() { echo $X; }; export -f f; bash -c f",
    "run_a() { echo $X; }; run_$(echo a)",
    "f() { echo $X; }; time f",
    "eval 'echo $X'",
    'eval "echo \\$X"',
    "bash -c 'echo $X'",
    "env A=1 timeout 5 sh -ec 'echo $X'",
    "n=X; echo ${!n}",
    "for n in A X; do echo ${!n}; done",
    "need() { echo ${!1}; }; need A; need X",
    "need() { while [ $# -gt 0 ]; do echo ${!1}; shift; done; }; need A B X",
    "for i in 1 2 3; do echo $Z; Z=$Y; Y=$X; done",
    "for i in 1 2; do Y=$X; break; Y=1; done; echo $Y",
    "for X in $NO; do :; done; echo $X",
    "(exit 1); echo $X",
    "[ -d /no ] && exit; echo $X",
    "exec 2>&1; echo $X",
    "Y=$X && true >/dev/null | cat; echo $Y",
    "declare -p X",
    'declare -A m; m[key]=$X; declare -A m; echo "${m[key]}"',
    "echo ${NO:-$((1 + (${X:-0} % 4)))}",
    'echo "${NO:-a$(( (X + 1) * 2 ))b}"',
    "echo ${NO:-$((${NONE:-$((X + 1))} * 2))}",
    "echo ${NO:-$((echo $X) | cat)}",
    'f() { local s="a[b"; echo "${s#*[}" "${NO:-a;b}" $X; }; f',
    "declare -A m=([7]=on); echo ${m[${X:-0}]}",
    'say() { echo "$1"; }; run() { say a; "$@"; }; run true; run printenv X',
]
DEAD = [
    ("# uses $X", "comment"),
    ("echo a # ${X}", "comment"),
    ("echo '$X'", "single quotes"),
    ("cat <<'E'\n$X\nE", "quoted here-document"),
    ("cat <<\\E\n$X\nE", "quoted here-document"),
    ("cat <<E\n\\$X\nE", "escaped"),
    ('echo "\\$X"', "escaped"),
    ("echo \\$X", "escaped"),
    ("X=1; echo $X", "overwritten"),
    ("export X=1; echo ${X:-2}", "overwritten"),
    ("readonly X=1; echo $X", "overwritten"),
    ("declare -i X=1; echo $X", "overwritten"),
    ("unset X; echo $X", "unset"),
    ("if [ -d / ]; then X=1; else X=2; fi; echo $X", "overwritten"),
    ("if [ -d / ]; then X=1; else exit; fi; echo $X", "overwritten"),
    ("case a in b) X=1;; *) X=2;; esac; echo $X", "overwritten"),
    ("for X in a b; do echo $X; done; echo $X", "overwritten"),
    ("for ((X=0; X<2; X++)); do echo $X; done", "overwritten"),
    ("read -r -p Y X <<< a; echo $X", "overwritten"),
    ("echo a | while read X; do echo $X; done", "overwritten"),
    ("getopts a X; echo $X", "overwritten"),
    ("printf -v X a; echo $X", "overwritten"),
    ("((X = 2)); echo $X", "overwritten"),
    ("f() { X=1; }; f; echo $X", "overwritten"),
    ("f() { echo $X; }; X=1 f", "overwritten"),
    ("export X=1; bash -c 'echo $X'", "overwritten"),
    ("env X=1 bash -c 'echo $X'", "overwritten"),
    ("env -u X bash -c 'echo $X'", "unset"),
    ("f() { local X; echo $X; }; f", "local"),
    ("g() { echo $X; }; f() { local X=1; g; }; f", "local"),
    ("f() { echo $X; }; echo f", "function f, which is never called"),
    ("g() { echo $X; }; f() { g; }", "function g, which is never called"),
    ("exit 0; echo $X", "exit"),
    ("exec true; echo $X", "exec"),
    ('declare -A X; echo "${X[mode]:-quiet}"', "associative array"),
    ('f() { declare -gA X; }; f; X[a]=1; echo "${X[a]}"', "associative array"),
    ("die() { exit; }; die; echo $X", "exit"),
    ("f() { return; echo $X; }; f", "cannot be reached"),
    ("if false; then echo $X; fi", "cannot be reached"),
    ("Y=${X:-1}", "copied to Y"),
    ("Y=$X; Z=$Y; Z=1; echo $Z", "copied to Y"),
    ("Y=$X; bash -c 'echo $Y'", "copied to Y"),
    ("X=${X:-1}", "never used"),
    ("X=1", "never read"),
]


def analyse(folder, code):
    (folder / "run.sh").write_text(code + "\n")
    return read_knobs(folder / "run.sh")


def bash_reads_x(folder):
    def output(**extra):
        env = {"PATH": os.environ["PATH"], **extra}
        return subprocess.run(
            ["bash", "run.sh"], cwd=folder, env=env, input=b"", capture_output=True
        ).stdout

    return output() != output(X="7")


@pytest.mark.parametrize("code", READ)
def test_a_value_that_reaches_something_is_read(tmp_path, code):
    knobs = analyse(tmp_path, code)
    assert bash_reads_x(tmp_path)
    assert "X" in knobs.reads
    assert "X" not in knobs.dead
    assert knobs.syntax_errors == ()


@pytest.mark.parametrize(("code", "reason"), DEAD)
def test_a_value_that_reaches_nothing_is_dead(tmp_path, code, reason):
    knobs = analyse(tmp_path, code)
    assert not bash_reads_x(tmp_path)
    assert "X" not in knobs.reads
    assert reason in knobs.dead["X"].reason


@pytest.mark.parametrize(
    "code", ["export MY_KNOB", 'echo "set MY_KNOB first"', "declare -A m; echo ${m[MY_KNOB]}"]
)
def test_a_mention_is_not_a_read(tmp_path, code):
    assert "MY_KNOB" not in analyse(tmp_path, code).reads


def test_a_key_in_arithmetic_is_no_variable(tmp_path):
    assert not analyse(tmp_path, "declare -A m; (( m[KEY] += 1 )); echo $((m[KEY] * 2))").reads


@pytest.mark.parametrize(
    "word",
    [
        "${A:-$((1 + (${B:-0} % 4)))}",
        '"${A:=$(( (B + 1) * 2 ))}"',
        "${A:-port$((1 + (B % 4)))-$((2 * (B + 1)))}",
    ],
)
def test_arithmetic_in_a_default_is_no_syntax_error(tmp_path, word):
    knobs = analyse(tmp_path, f"N={word}\necho $N")
    assert (list(knobs.reads), knobs.syntax_errors) == (["A", "B"], ())


def test_the_shells_own_variables_are_left_out(tmp_path):
    code = 'echo $1 $@ $? $$ $_ $RANDOM ${BASH_SOURCE[0]} $OPTARG $PWD "$B" $A'
    assert list(analyse(tmp_path, code).reads) == ["A", "B"]


def test_places_are_lines_of_the_script(tmp_path):
    knobs = analyse(tmp_path, "B=1\ncat <<E\n\n$A\nE\necho $B\nbash -c '\necho $C'")
    assert (knobs.reads["A"].line, knobs.dead["B"].place.line, knobs.reads["C"].line) == (4, 1, 8)


def test_calls_that_double_at_each_level_end(tmp_path):
    levels = [f'f{n}() {{ f{n + 1} "a$1"; f{n + 1} "b$1"; }}' for n in range(22)]
    assert "X" in analyse(tmp_path, "\n".join([*levels, "f22() { echo $X; }", "f0"])).reads


def test_a_long_chain_is_no_deep_nest(tmp_path):
    assert "X" in analyse(tmp_path, "true && " * 2000 + "echo $X").reads


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all of Hypothesis's examples, each of which replaces the script."""
    return tmp_path_factory.mktemp("generated")


SIMPLE = ["X=1", "Y=$X", "X=$Y", "Y=2", "unset X", "echo $X", "echo $Y", "exit", "f", "return"]
NESTS = [
    "if [ -d / ]; then {}; else {}; fi",
    "if [ -d /no ]; then {}; else {}; fi",
    "{{ {}; }} && {{ {}; }}",
    "( {} ); {}",
    "{}; {}",
    "for i in 1 2; do {}; {}; done",
    "g() {{ local Y; {}; }}; g; {}",
]
PROGRAMS = st.recursive(
    st.sampled_from(SIMPLE),
    lambda inner: st.builds(str.format, st.sampled_from(NESTS), inner, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(PROGRAMS)
def test_what_bash_reads_is_never_called_dead(folder, code):
    knobs = analyse(folder, f"f() {{ Y=$X; X=3; }}\n{code}\necho $Y")
    assert "X" in knobs.reads or not bash_reads_x(folder)


TOKENS = "$X ${ } ( ) (( )) \" ' ` ; \n | && <<E E if then fi for in do done case esac f() { [[ ]]"
WORDS = "local X= export env -u bash -c source eval trap exec cd shift set -- read python3 -m \\ *"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(f"{TOKENS} {WORDS}".split(" ")), max_size=14))
def test_broken_scripts_get_an_answer(folder, tokens):
    knobs = analyse(folder, " ".join(tokens))
    assert not knobs.reads.keys() & knobs.dead.keys()
