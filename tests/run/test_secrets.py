"""No file that the gate saves holds a secret."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from gate.core import secrets
from gate.job.command import copy_workload
from gate.run.aftermath import clear_secrets
from gate.verdict.variants import load_run_state

TOKEN = "hf_verysecret"
FILES = {
    ".env": "A_TOKEN=verysecret1",
    "conf/.env": "B_TOKEN=verysecret2",
    "secrets.env": "LICENCE=verysecret3",
    "conf/keys.sh": "export WANDB_API_KEY='verysecret4'",
    "conf/notes.txt": f"# we use {TOKEN}",
}


def leaks(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return [file for file in files if b"verysecret" in file.read_bytes()]


@pytest.mark.parametrize("offset", range(0, 40, 3))
def test_a_secret_is_blanked_wherever_the_blocks_of_a_file_end(tmp_path, monkeypatch, offset):
    monkeypatch.setattr(secrets, "_BLOCK_BYTES", 16)
    file = tmp_path / "out"
    file.write_text(f"{'.' * offset}{TOKEN}-long {TOKEN}")
    file.chmod(0o750)
    secrets.redact_files(tmp_path, {"A": TOKEN.encode(), "B": f"{TOKEN}-long".encode()})
    assert (file.read_text(), file.stat().st_mode & 0o777) == (f"{'.' * offset}<B> <A>", 0o750)


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("https_proxy", "http://me:hunter%4022@proxy:3128", "hunter%4022 hunter@22"),
        ("ALL_PROXY", "me:hunter22@proxy:3128", "hunter22"),
        ("http_proxy", "http://me:hunt@proxy:3128", "http://me:hunt@proxy:3128"),
        ("APPTAINER_DOCKER_PASSWORD", "hunter22", "hunter22"),
        ("LICENCE", "first hunter\nsecond hunter\n", "second hunter"),
    ],
)
def test_what_a_job_inherits_is_blanked(monkeypatch, name, value, printed):
    monkeypatch.setenv(name, value)
    assert b"hunt" not in secrets.redact(printed.encode(), secrets.find_secrets(["LICENCE"]))


@pytest.mark.parametrize(
    "code",
    [
        *('HF_TOKEN="${HF_TOKEN:-}"', "api_key = arguments.key", 'API_KEY = os.environ["API_KEY"]'),
        *('MASK_TOKEN = "[MASK]"', "K8S_SECRET_NAME=training", "HF_TOKEN=${HF_TOKEN:-your_token}"),
        *('f"https://{user}:{password}@host"', "# https://user:password@host"),
        *("docker://python:3.11-slim@sha256:ab", '["HF_TOKEN", "S3_ENDPOINT"]'),
    ],
)
def test_code_that_only_passes_a_secret_on_holds_none(code):
    assert not list(secrets.assigned_secrets(code.encode(), ["HF_TOKEN"]))


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("export HF_TOKEN=${HF_TOKEN:-@@}", "hf_" + "aB" * 17),
        ('export HF_TOKEN="${HF_TOKEN:-@@}"', "hf_abc123"),
        ('os.environ["HF_TOKEN"] = "@@"', "hf_abc123"),
        ('os.environ.setdefault("HF_TOKEN", "@@")', "hf_abc123"),
        ('docker run -e "HF_TOKEN=@@" image', "hf_abc123"),
        ("HF_TOKEN:   @@", "hf_abc123"),
        ("LOGIN_TOKEN=@@", "eyJh.eyJz1.SflK"),
        ("git clone https://@@@host/repo", "ghp_" + "a1" * 18),
    ],
)
def test_a_secret_is_found_however_a_script_assigns_it(form, value):
    found = secrets.assigned_secrets(form.replace("@@", value, 1).encode(), [])
    assert {secret for _, secret in found} == {value.encode()}


@pytest.mark.parametrize("line", ["env: {API_KEY=verysecret}", "secrets: [API_KEY=verysecret]"])
def test_an_error_does_not_repeat_a_mistyped_secret(space, line):
    file = space.write("workloads/typo.yaml", f"name: typo\n{line}\n")
    done = space.gate("validate", file, "--offline")
    assert (done.status, "API_KEY=..." in done.text, "verysecret" in done.text) == (2, True, False)


def test_a_plan_does_not_show_the_password_of_a_source(space):
    source = {"git": "https://me:verysecret@example.invalid/a", "commit": "v1", "folder": "."}
    space.workload(image="example/image:1", source=source)
    space.site()
    done = space.gate("plan", "scripted", "--cluster", "mi355x", "--offline", "--json")
    assert ("example.invalid" in done.text, "verysecret" in done.text) == (True, False)


@pytest.mark.parametrize(
    "build",
    [
        *("env: API_KEY=verysecret", "env:api_key=verysecret", "env:A=1 env:API_KEY=verysecret"),
        *(f"env:OTHER={TOKEN}", "env:https_proxy=http://me:verysecret@proxy"),
    ],
)
def test_a_build_cannot_carry_a_secret(space, build):
    space.workload()
    done = space.run("--candidate", build, HF_TOKEN=TOKEN)
    assert (done.status, "is a secret" in done.text, "verysecret" in done.text) == (2, True, False)


def test_a_workloads_secret_files_reach_the_node_and_not_the_run(space, tmp_path):
    for name, content in FILES.items():
        space.write(f"workloads/{name}", f"{content}\n")
    space.write("workloads/conf/plain.env", "NCCL_ALGO=Ring\n")
    space.workload(env={"AT_START": ". conf/.env && . ./secrets.env || exit 1"})
    done = space.run(HF_TOKEN=TOKEN)
    assert (done.status, "conf/.env" in " ".join(done.json["notes"])) == (0, True)
    assert space.gate("run", "--from", "last", HF_TOKEN=TOKEN).status == 0
    assert leaks(space.home.path) == []
    assert not (space.last.files / "conf/plain.env").is_symlink()

    site, order = space.last.plan().site, SimpleNamespace(files=space.last.files)
    assert secrets.find_secrets((), site.secret_files)["B_TOKEN"] == b"verysecret2"
    assert copy_workload(site, order, tmp_path / "node") == []
    assert sorted(leaks(tmp_path / "node")) == sorted(tmp_path / "node" / name for name in FILES)
    (space.root / "workloads/secrets.env").unlink()
    [note] = copy_workload(site, order, tmp_path / "other")
    assert note.startswith(b"[gate: ")
    assert b"secrets.env" in note
    assert b"list them under `secrets`" in note


def test_the_submit_host_blanks_what_a_killed_job_left(space, monkeypatch):
    space.workload()
    space.run()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    state = load_run_state(space.last)
    state.launches[-1] = replace(state.launches[-1], ended=None, checksums={})
    file = space.last.output(state.launches[-1]) / "env.txt"
    file.write_text(TOKEN)
    clear_secrets(space.last, state, 1)
    assert file.read_text() == "<HF_TOKEN>"


@pytest.mark.slurm
def test_the_agents_blank_a_large_output_when_the_loop_is_killed(space):
    space.site({"log_cap": "64K"})
    write = "{ head -c 99999 /dev/zero; echo $HF_TOKEN $B_TOKEN; } >$GATE_OUTPUT/$NODE_RANK"
    space.write("workloads/conf/.env", FILES["conf/.env"])
    wait = "touch $STATE/ready-$NODE_RANK; sleep 60"
    space.workload(env={"AT_START": f". conf/.env; echo $B_TOKEN; {write}; {wait}"})
    space.run("--detach", HF_TOKEN=TOKEN)
    space.wait_until(lambda: len(list(space.state.glob("ready-*"))) == 2)
    space.slurm("scancel", "--batch", "--signal=KILL", space.last.submissions()[0].job_id)
    space.wait_until(lambda: not leaks(space.home.runs), timeout=30)
    kept = [file.read_bytes()[99999:] for file in space.last.path.glob("*/01-*/output/[01]")]
    assert kept == [b"<HF_TOKEN> <B_TOKEN>\n"] * 2
