"""What commands print stays text, and a stream that fails changes no verdict."""

import csv
import io
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from gate.cli.streams import guard_streams

HOSTILE = "a\x1b[31mb\x1b]0;title\x07c\x08\x9b2J\n::warning::x\r::error::y ##[error]z"


def assert_is_text(text):
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text.replace("\r\n", "\n"))
    assert not re.search(r"^\s*::|##\[error", text, re.MULTILINE)


def test_no_command_passes_on_an_escape_code_or_a_command(space):
    shout = r"printf 'RuntimeError: \033[2Jboom\n::warning::from a log\n'; exit 1"
    space.workload(description=HOSTILE, env={"AT_START": f"[[ -z $LABEL ]] || {{ {shout}; }}"})
    space.site()
    build = "--candidate", f"env:LABEL={HOSTILE}"
    commands = [
        ("plan", "scripted", *build),
        ("run", "scripted", *build, "--summary", "summary.md", "--junit", "junit.xml"),
        ("history", "--set-aside", "last", "--reason", HOSTILE),
        *(("attach",), ("status",), ("logs",), ("history",), ("list",), ("report",)),
        ("attach", HOSTILE),
    ]
    shown = [space.gate(*command) for command in commands]
    assert [done.status for done in shown] == [0, 1, 0, 1, 0, 0, 0, 0, 0, 2]
    for done in shown:
        assert_is_text(done.text)
    assert "RuntimeError: boom" in shown[5].stdout

    table = space.gate("history", "--csv").stdout
    assert_is_text(table)
    assert next(csv.DictReader(io.StringIO(table)))["set_aside"].startswith("abc")
    document = space.gate("history", "--json").stdout
    assert_is_text(document)
    assert json.loads(document)["runs"][0]["set_aside"] == HOSTILE
    ElementTree.parse(space.root / "junit.xml")
    for file in (*space.root.glob("gate-report/*.html"), space.root / "summary.md"):
        assert not re.search("[\x1b\x07\x08\x9b]", file.read_text())


def test_a_command_is_found_in_a_line_that_is_printed_in_pieces(capsys):
    with guard_streams():
        print(" ", "::warning::x")
        print("test_a", "::test_b", "::1", sep="")
    assert capsys.readouterr().out == "  : :warning::x\ntest_a::test_b::1\n"


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("attach >&-", 0, "standard output is not written: it is closed"),
        ("attach --json >/dev/full", 0, "standard output is not written: No space left"),
        ("attach >&- 2>&- <&-", 0, ""),
        ("logs >/dev/full 2>/dev/full", 3, ""),
    ],
)
def test_a_stream_that_fails_leaves_the_verdict_as_the_status(space, command, status, said):
    space.workload()
    assert space.run().status == 0
    shell = ["sh", "-c", f'exec "$0" -m gate {command}', sys.executable]
    done = subprocess.run(shell, cwd=space.root, env=space.env, capture_output=True, text=True)
    assert done.returncode == status
    assert said in done.stderr
    assert "Traceback" not in done.stderr
