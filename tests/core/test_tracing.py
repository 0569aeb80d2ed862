"""The log of calls, which must never hold a secret."""

import re

import pytest

from gate.core import tracing
from gate.core.processes import NoAnswer, run_command


@pytest.fixture
def lines(monkeypatch):
    written = []
    monkeypatch.setattr(tracing.log, "handlers", [])
    monkeypatch.setattr(tracing, "_declared", set())
    tracing.start_tracing("test", written.append)
    return written


def test_each_call_is_one_line_with_its_outcome_and_time(lines):
    run_command(["true"])
    run_command(["sh", "-c", "echo no >&2\nexit 3"])
    for command, timeout in ((["sleep", "5"], 0.01), (["/no/such"], 1)):
        with pytest.raises(NoAnswer):
            run_command(command, timeout)
    calls = [re.fullmatch(r"[\d:.]+ gate\[test\] (.*) in \d+\.\d\d s", line)[1] for line in lines]
    assert calls == [
        "true -> exit 0",
        r"sh -c 'echo no >&2\nexit 3' -> exit 3 (no)",
        "sleep 5 -> timed out",
        "/no/such -> not started (No such file or directory)",
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["https://ci:hunter22@git.example/repo.git"],
        ["https://hunter22@git.example/repo.git"],
        ["https://example.org/v2?access_token=hunter22&n=1"],
        ["--env", "WANDB_API_KEY=hunter22"],
        ["--env", "DB_PASSWORD=two words hunter22"],
        ["--env=MY_SECRET=hunter22"],
        ["--password", "hunter22"],
        ["--creds=ci:hunter22"],
        ["-H", "Authorization: Bearer hunter22"],
        ["declared-hunter22"],
        ['it\'s "declared-hunter22"'],
        ["exported-hunter22"],
        ["quoted'hunter22"],
    ],
)
def test_no_secret_is_logged(lines, monkeypatch, words):
    monkeypatch.setenv("LICENCE", "declared-hunter22")
    monkeypatch.setenv("OTHER_LICENCE", "quoted'hunter22")
    monkeypatch.setenv("CI_JOB_TOKEN", "exported-hunter22")
    tracing.declare_secrets(["LICENCE", "OTHER_LICENCE"])
    run_command(["true", *words])
    assert len(lines) == 1
    assert "hunter22" not in lines[0]


def test_what_only_sounds_like_a_secret_stays(lines):
    words = ["--env", "TOKENIZERS_PARALLELISM=false", "--env", "HF_TOKEN", "MAX_TOKENS=4096"]
    run_command(["true", *words, "docker://rocm/primus@sha256:abc", "--tokenizer", "llama"])
    assert "secret" not in lines[0]
