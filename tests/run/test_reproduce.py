"""`gate reproduce`: its folder is really run, by a Slurm that has never seen the gate's home."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import images
from tests.support.lab import all_runtimes
from tests.support.staging import pretend_to_stage

SCRIPTS = Path(images.__file__).with_name("scripts")
TOKEN = "hf_a-token-for-this-test"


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
    env["NODE_SCRATCH"] = str(folder.parent)  # other tests' clusters have the same ids of jobs
    done = subprocess.run(command, cwd="/", env=env, capture_output=True, text=True, timeout=240)
    assert log.exists(), done.stderr
    return done.returncode, log.read_text()


def summaries(output):
    """What the summary says of each launch, by its name."""
    parts = re.sub("srun: .*\n", "", output).partition("== Summary")[2].split("\n0")[1:]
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
    assert not list(folder.parent.glob("reproduce-*"))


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
    assert (status, output.partition("== Summary")[2].count("(ms): 7.0, the")) == (0, 2), output


@pytest.mark.slurm
def test_a_program_with_a_task_for_each_gpu_runs_in_its_prepared_image(lab, site_cluster):
    space = lab.space
    lab.configure(mpi="none", gpus_per_node=2, pass_env=["SITE_*", "PA*"])
    shutil.copy(SCRIPTS / "all_gather_perf", space.write("workloads/all_gather_perf", ""))
    space.write("workloads/Dockerfile", "ARG BASE\nFROM $BASE\nCOPY all_gather_perf /perf\n")
    report = 'echo "rank $SLURM_PROCID on $NODE_RANK has $SITE_A, $PATH"; bash /perf'
    keys = {"family": "rccl-tests", "log_format": "collectives", "steps": None}
    prepare = {"dockerfile": "Dockerfile", "base_argument": "BASE"}
    space.workload(image=lab.image, command=["bash", "-c", report], prepare=prepare, **keys)
    done = lab.run(workload="scripted")
    assert done.status == 0, done.text
    done = space.gate("run", "--from", "last", "--variant", "32MiB", "--json")
    assert [variant["name"] for variant in done.json["variants"]] == ["32MiB"], done.text
    status, output = submit(site_cluster, hand_over(space), PAIRS="1", SITE_A="this")
    assert (status, output.count("rank 3 on 1 has this, /bin\n")) == (0, 2), output
    assert all("1073741824" in text for text in summaries(output).values())


@pytest.mark.slurm
def test_nodes_that_meet_in_a_shared_folder_get_one_and_the_sites_mounts(lab, site_cluster):
    space, models = lab.space, lab.space.state / "models"
    (models / "DeepSeek-R1-0528").mkdir(parents=True)
    for name in ("config.json", "0.safetensors"):
        (models / "DeepSeek-R1-0528" / name).write_text("the weights")
    fabric = {"preset": "auto", "ports": ["none:1"], "interface": "lo"}
    lab.configure(models=str(models), fabric=fabric, waivers={"fabric": "none", "route": "none"})
    knobs = {"xP": 1, "yD": 1}
    keys = {"source": lab.source, "prepare": None, "required_nodes": 2, "knobs": knobs}
    lab.workload("deepseek-r1-sglang-disagg", **keys)
    done = lab.run("--candidate", library(space, "slow", step_ms=40))
    assert done.status == 1, done.text
    folder = hand_over(space)
    moved = models.rename(space.state / "other models")
    status, output = submit(site_cluster, folder, PAIRS="1", MOUNT_1=str(moved))
    assert (status, output.count(": the weights")) == (0, 4), output
    assert [text.split()[-1] for text in summaries(output).values()] == ["1000.00", "500.00"]


@pytest.mark.slurm
def test_a_file_too_large_to_copy_is_used_where_it_lies(lab, site_cluster):
    space = lab.space
    data = space.write("workloads/my data.bin", bytes(33 << 20))
    space.workload(image=lab.image, env={"AT_START": "wc -c 'my data.bin'", "STATE": ""})
    assert lab.run(workload="scripted").status == 0
    done = space.gate("reproduce", "last", "--out", space.state / "out")
    assert "used from where it lies: my data.bin" in done.stderr
    status, output = submit(site_cluster, space.state / "out", PAIRS="1")
    assert (status, output.count(f"{data.stat().st_size} my data.bin")) == (0, 4), output


def test_enroot_is_given_the_words_of_a_real_launch(space, monkeypatch, tmp_path):
    pretend_to_stage(monkeypatch)
    space.site(local={"runtime": "pyxis", "runtime_command": ["printf", "%s\\n"]})
    space.workload(image=str(space.write("train.sqsh", "an image")), env={"ODD": "a 'b' $c"})
    space.run()
    planned = space.gate("plan", "scripted", "--json").json["launches"][0]["command"]
    folder = hand_over(space)
    env = {"FOLDER": folder, "RESULTS": tmp_path / "results", "NODE_SCRATCH": tmp_path}
    env |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID"), "0")
    env |= {"MASTER_ADDR": "<first-node>", "MASTER_PORT": "<port>", "HF_TOKEN": TOKEN}
    script = folder / "launches/default-baseline.sh"
    words = subprocess.check_output(["bash", script], env=os.environ | env, text=True).splitlines()

    def without_host_paths(command):
        return [re.sub(f"^{re.escape(str(tmp_path))}[^:]*", "", word) for word in command]

    assert without_host_paths(words) == without_host_paths(planned[2:])
    assert Path(words[words.index("/bin/sh") - 1]).read_text() == "an image"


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


def test_a_secret_in_a_flag_stays_out_of_the_files_and_a_tokenizers_token_is_none(space):
    token, bearer = "hf_" + "aB3" * 12, "k9" * 12
    space.workload(command=["bash", "trainer.sh", "--hf-token", token, "--eos-token", "endoftext"])
    space.write("workloads/fetch.sh", f'curl -H "Authorization: Bearer {bearer}" "$URL"')
    space.write("workloads/plain.py", "token=args.hf_token  # Basic configuration")
    space.run()
    written = space.gate("reproduce", "last", "--out", "r", "--json").json
    text = "".join(file.read_text() for file in (space.root / "r").rglob("*") if file.is_file())
    assert (token in text, bearer in text, "endoftext" in text) == (False, False, True)
    assert [name for name in written["variables"] if name != "HF_TOKEN"] == ["SECRET_1"]
    assert (space.root / "r/files/plain.py").exists()
