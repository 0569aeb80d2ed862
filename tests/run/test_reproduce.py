"""`gate reproduce`: its folder is really run, by a Slurm that has never seen the gate's home."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import images

TOKEN = "hf_a-token-for-this-test"
all_runtimes = pytest.mark.parametrize("runtime", ["podman", "apptainer", "docker"], indirect=True)


def hand_over(space, *arguments, **env):
    """Writes the folder, sends it elsewhere, and removes all else that the gate had."""
    done = space.gate("reproduce", "last", "--json", *arguments, **env)
    assert done.status == 0, done.text
    moved = space.root.parent / "far away, it's"
    shutil.copytree(done.json["folder"], moved)
    for folder in (space.root, space.home.path):
        shutil.rmtree(folder)
    assert not any(str(space.home.path) in text for text in texts(moved))
    return moved


def texts(folder):
    return [file.read_text(errors="replace") for file in folder.rglob("*") if file.is_file()]


def submit(cluster, folder, *arguments, **env):
    """From another folder. Returns the job's status and its output."""
    log = folder.parent / "job.out"
    command = ["sbatch", "--wait", f"--output={log}", folder / "reproduce.sbatch", *arguments]
    env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(cluster.conf), **env}
    done = subprocess.run(command, cwd="/", env=env, capture_output=True, text=True, timeout=240)
    assert log.exists(), done.stderr
    return done.returncode, log.read_text()


def summaries(output):
    """What the summary says of each launch, by its name."""
    parts = output.partition("== Summary")[2].split("\n0")[1:]
    return dict(f"0{part}".split(": ", 1) for part in parts)


def library(space, day, **keys):
    images.make_library(space.root / f"builds/{day}/librccl.so.1", **keys)
    return f"lib:builds/{day}"


@pytest.mark.slurm
def test_the_folder_shows_the_slowdown_with_no_container(space, site_cluster):
    odd = 'it\'s "$HOME" `id` \\ \n end'
    variants = {"a": {"env": {"AT_START": "STEP_MS= ms=900"}}, "b c": {"env": {"MY_LAYOUT": odd}}}
    space.workload(variants={name.replace(" ", "-"): v for name, v in variants.items()})
    assert space.run("--candidate", "env:STEP_MS=1500").status == 1
    folder = hand_over(space)
    status, output = submit(site_cluster, folder)
    said = summaries(output)
    order = ["01-b-c-baseline", "02-b-c-candidate", "03-b-c-candidate", "04-b-c-baseline"]
    assert (status, list(said)) == (0, order), output
    for name, text in said.items():
        assert f"(ms): {1500 if 'candidate' in name else 1000}.0" in text
    assert '1: node 1 of 2, layout it\'s "$HOME" `id` \\ \n1:  end' in output
    assert "1,000.0 ms a step, and the candidate 1,500.0 ms" in (folder / "README.md").read_text()
    assert list(summaries(submit(site_cluster, folder, "a", PAIRS="1")[1])) == [
        "01-a-baseline",
        "02-a-candidate",
    ]
    status, output = submit(site_cluster, folder, "z")
    assert (status, "there is no variant z, but: a b-c" in output) == (2, True)


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("fault", "words"), [("crash", "another task has failed"), ("hang", "did not end")]
)
def test_a_launch_that_fails_is_ended_and_named(space, site_cluster, fault, words):
    space.workload(stall_timeout="2s")
    assert space.run("--candidate", f"env:FAULT={fault}").status == 1
    limit = {"LAUNCH_SECONDS": "4"} if fault == "hang" else {}
    status, output = submit(site_cluster, hand_over(space), PAIRS="1", **limit)
    said = summaries(output)
    assert (status, [text.split()[0] for text in said.values()]) == (1, ["ended", "FAILED"]), output
    assert words in said["02-default-candidate"]


@pytest.mark.slurm
@all_runtimes
def test_each_side_loads_its_own_library_in_the_pinned_image(lab, site_cluster):
    space = lab.space
    lab.training()
    monday = library(space, "monday", step_ms=10)
    tuesday = library(space, "tuesday", step_ms=20, version="2.30.5", commit="HEAD:77aa001")
    assert lab.train("--baseline", monday, "--candidate", tuesday, HF_TOKEN=TOKEN).status == 1
    loaded = space.last.allocations()[0].loaded
    folder = hand_over(space, HF_TOKEN=TOKEN)
    assert not any(TOKEN in text for text in texts(folder))
    readme = (folder / "README.md").read_text()
    assert all(words in readme for words in ("2.30.5-HEAD:77aa001", "HF_TOKEN", loaded["1"].digest))

    status, output = submit(site_cluster, folder, PAIRS="1", HF_TOKEN="another-token")
    said = summaries(output)
    assert (status, list(said)) == (0, ["01-BF16-baseline", "02-BF16-candidate"]), output
    for index, (name, text) in enumerate(said.items()):
        assert f"loaded the {name.rpartition('-')[2]}'s library at {images.SDK_COPY}" in text
        assert any(digest[:12] in text for digest in loaded[str(index)].hashes["n1"])
        assert f"(ms): {10 * (index + 1)}.0" in text
    assert output.count("token another-token") == output.count("lines with the token: 0") == 4
    assert "a lock is left over" not in output
    job = next((folder / "results").iterdir()).name
    assert not list(Path("/var/tmp").glob(f"reproduce-{os.getuid()}-{job}-*"))


@pytest.mark.slurm
@pytest.mark.parametrize("runtime", ["podman", "apptainer"], indirect=True)
def test_an_image_of_a_registry_is_pulled_by_its_digest(lab, site_cluster, tmp_path):
    with images.registry(tmp_path) as host:
        tag = f"{host}/train:daily"
        tree = images.make_tree(tmp_path / "old", step_ms=7, programs=["bash"])
        digest = images.push(tree, tag)
        lab.training(image=tag)
        assert lab.train().status == 0
        images.push(images.make_tree(tmp_path / "new", step_ms=9, programs=["bash"]), tag)
        folder = hand_over(lab.space)
        assert not (folder / "images").exists()
        assert f"{host}/train@{digest}" in (folder / "README.md").read_text()
        status, output = submit(site_cluster, folder, PAIRS="1")
    assert (status, output.partition("== Summary")[2].count("(ms): 7.0")) == (0, 6), output


def test_no_secret_is_handed_over_and_each_is_named(space):
    secrets = ("ghp_" + "a1" * 18, "s3cr3t-in-a-flag", "pw-of-a-file-9", TOKEN)
    space.write("workloads/login.sh", f"export DB_PASSWORD={secrets[2]}\n")
    space.write("workloads/.env", "NOTHING=special\n")
    command = ["bash", "trainer.sh", "--auth-token", secrets[1], "--eos-token", "2"]
    space.workload(env={"GITHUB_TOKEN": secrets[0]}, command=command, secrets=["HF_TOKEN"])
    assert space.run("--candidate", "env:STEP_MS=1500", HF_TOKEN=TOKEN).status == 1
    done = space.gate("reproduce", "last", "--out", "out", "--json")
    folder = space.root / "out"
    assert [secret for secret in secrets for text in texts(folder) if secret in text] == []
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert done.json["variables"] == ["HF_TOKEN", "GITHUB_TOKEN", "SECRET_1"]
    readme = (folder / "README.md").read_text()
    assert all(name in readme for name in (*done.json["variables"], "files/login.sh", "files/.env"))
    script = " ".join((folder / "launches/default-baseline.sh").read_text().split())
    assert '--auth-token "${SECRET_1}" \\ --eos-token 2' in script


def test_nothing_of_the_users_is_overwritten(space):
    space.workload()
    run = space.run().json["run"]
    assert f"reproduce-{run}" in space.gate("reproduce", run).stdout
    readme = space.write(f"reproduce-{run}/README.md", "my notes")
    for arguments in ((), ("--out", readme), ("--out", readme / "below")):
        done = space.gate("reproduce", run, *arguments)
        assert (done.status, readme.read_text()) == (2, "my notes"), done.text
    (space.root / "empty").mkdir()
    assert space.gate("reproduce", run, "--out", "empty").status == 0
    assert (space.root / "empty/reproduce.sbatch").is_file()


@pytest.mark.slurm
def test_a_library_that_was_changed_or_pruned_is_named_and_nothing_is_written(lab):
    space = lab.space
    lab.training()
    lab.train("--candidate", library(space, "monday"))
    for flag, words in (("NCCL_DEBUG=WARN", "proofs"), ("PRIMUS_EXTRA_ARGS=", "gate run tried")):
        done = space.gate("run", "--from", "last", "--env", flag)
        assert (done.status, words in done.stderr) == (2, True), done.text
    built = space.last.plan().builds[1].library
    with Path(built.folder, built.file).open("ab") as file:
        file.write(b"\0")
    for words in ("has changed", "was pruned"):
        for command in (("reproduce", "last", "--out", "a/b"), ("shell", "last")):
            done = space.gate(*command)
            assert (done.status, f"lib:builds/monday {words}" in done.stderr) == (2, True)
        assert not (space.root / "a").exists()
        assert space.gate("prune", "--older-than", "1s").status == 0
