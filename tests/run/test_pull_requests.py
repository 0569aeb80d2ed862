"""A label and a link, a quick run, the Markdown as a comment, and `--detach`."""

import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gate.report.local_paths import make_path_hider
from tests.support import images
from tests.support.artifacts import Answer, artifact_server, tarred, zipped
from tests.support.inboxes import inbox
from tests.support.local_cluster import running_conf

URL = "https://example.com/rccl/pull/12"
NAMED = ("--label", "PR #12", "--url", URL)
VARIANTS = {"a": {"tolerance": 0.01}, "b": {}, "c": {}}


def test_a_label_and_its_link_reach_every_output(space):
    space.workload(variants=VARIANTS, architectures={"cpu": {"skip": {"c": "too large"}}})
    with inbox() as hook:
        space.site(notifications=[{"url": f"json://{hook.address}"}])
        done = space.run(*NAMED, "--variant", "a", "--summary", "s.md", "--junit", "j.xml")
    facts = [done.json[key] for key in ("label", "url", "quick", "left_out")]
    assert facts == ["PR #12", URL, [], ["b", "c"]]
    comment = (space.root / "s.md").read_text()
    assert f"[PR #12]({URL})" in comment
    assert "Variants left out: b, c." in comment
    properties = ElementTree.parse(space.root / "j.xml").iter("property")
    assert [each.get("value") for each in properties] == ["PR #12", URL]
    [message] = hook.received
    assert ("PR #12" in message["title"], URL in message["message"]) == (True, True)


def test_an_error_before_planning_keeps_the_label(space):
    space.workload(image="localhost/train:1")
    space.site(builds={"candidate": "lib:builds/gone"})
    done = space.run(*NAMED, "--steps", "8", "--summary", "s.md")
    assert (done.status, done.json["label"], done.json["quick"]) == (3, "PR #12", ["--steps 8"])
    comment = (space.root / "s.md").read_text()
    assert (".../gone does not exist" in comment, str(space.root) in comment) == (True, False)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--url", "javascript:alert(1)"), "no http or https address"),
        (("--url", "https://me:hunter22@example.com"), "holds a password"),
        (("--url", "https://example.com/?token=hunter22"), "holds a password"),
        (("--url", "https://example.com/log?sig=hunter22"), "holds a password"),
        (("--tolerance", "5"), "must be a fraction"),
        (("--tolerance", "0"), "must be a fraction"),
        (("--time", "soon"), "must be a time limit"),
        (("--time", "0:01"), "needs just to close"),
        (("--time", "5", "--sbatch-option=-t 9"), "both set the job's time limit"),
    ],
)
def test_a_wrong_option_is_refused(space, options, said):
    space.workload()
    done = space.run(*options)
    assert (done.status, said in done.stderr, "hunter22" in done.text) == (2, True, False)


STOPPED = [
    ("run", "scripted", "--candidate", "lib:gone"),
    ("run", "scripted", "--steps", "1"),
    ("run", "scripted", "--no-such-option"),
    ("sweep", "scripted"),
    ("attach", "none"),
    ("schedule", "run", "none", "--config", "gone.yaml"),
]


@pytest.mark.parametrize("command", STOPPED)
def test_wrong_input_leaves_no_earlier_verdict(space, command):
    space.workload()
    space.site()
    files = [space.write(name, "PASS") for name in ("s.md", "j.xml")]
    assert space.gate(*command, "--summary", "s.md", "--junit=j.xml").status == 2
    assert not any(file.exists() and "PASS" in file.read_text() for file in files)


def test_clearing_spares_links_devices_inputs_and_the_steps_summary(space):
    linked, *kept = (space.write(name, "old") for name in ("linked.md", "step.md", "w.yaml"))
    (link := space.root / "link").symlink_to(linked)
    os.mkfifo(pipe := space.root / "pipe")
    for name in ("link", "pipe", "step.md", "w.yaml"):
        assert space.gate("run", "--summary", name, GITHUB_STEP_SUMMARY=str(kept[0])).status == 2
    space.gate("run", "--summary", "step.md", "--help")
    assert (link.is_symlink(), linked.read_text(), pipe.exists()) == (True, "", True)
    assert [file.read_text() for file in kept] == ["old", "old"]
    space.workload()
    space.run("--summary", "step.md", GITHUB_STEP_SUMMARY=str(kept[0]))
    assert kept[0].read_text().startswith("old## PASS")


def test_a_secret_reaches_no_comment_by_the_label_or_the_url(space):
    space.workload(secrets=["ACCESS"])
    space.env |= {"ACCESS": "hunter22", "GH_TOKEN": "ghs_12345678"}
    named = ("--label", "Fix token=None hunter22 ghs_12345678")
    for done in (space.run(*named), space.gate("run", "--from", "last", "--json", *named)):
        assert done.json["label"] == "Fix token=None <ACCESS> <GH_TOKEN>"
    done = space.run("--url", f"{URL}/hunter22")
    assert (done.status, "hunter22" in done.text) == (2, False)


@pytest.mark.parametrize("limit", ["0", "UNLIMITED"])
def test_a_quick_run_may_have_no_time_limit(space, limit):
    space.workload()
    done = space.run("--time", limit)
    assert (done.status, done.json["quick"]) == (0, ["--time UNLIMITED"])
    assert "--time=UNLIMITED" in (space.last.attempt(1) / "job.sh").read_text()


def test_steps_that_the_command_ignores_are_warned_of(space):
    space.workload(command=["bash", "-c", "GATE_STEPS=12 bash trainer.sh"])
    [warning] = space.run("--steps", "6").json["warnings"]
    assert "ran 12 steps despite --steps 6" in warning
    assert space.run("--steps", "12").json["warnings"] == []


def test_steps_are_refused_where_there_are_none(space):
    done = space.gate("plan", "rccl-collectives", "--offline", "--steps", "6")
    assert (done.status, "--steps does not apply" in done.stderr) == (2, True)


def test_ones_own_metrics_take_steps_and_are_left_out_as_variants(space):
    metrics = {name: {"pattern": f"{name}: ([0-9]+)", "unit": "x/s"} for name in ("rate", "other")}
    script = "for i in $(seq $GATE_STEPS); do echo rate: 100; done"
    space.write("workloads/own.sh", script)
    own = {"command": ["bash", "own.sh"], "log_format": "custom", "metrics": metrics}
    space.workload(**own, steps=None, required_nodes=1)
    done = space.run("--steps", "7", "--variant", "rate")
    assert (done.status, done.json["left_out"]) == (0, ["other"]), done.text
    assert space.last.plan().launcher.steps == 7


def test_a_quick_run_applies_its_options_and_says_so(space):
    space.workload(variants={"a": VARIANTS["a"]}, architectures={"cpu": {"tolerance": 0.02}})
    quick = ("--tolerance", "20%", "--steps", "7", "--max-pairs", "1", "--time", "7")
    done = space.run(*quick, "--candidate", "env:STEP_MS=1100", "--summary", "s.md")
    assert (done.status, done.json["variants"][0]["tolerance"]) == (0, 0.2)
    assert [len(launch.steps) for launch in space.last.launches()] == [7, 7]
    assert "--time=00:07:00" in (space.last.attempt(1) / "job.sh").read_text()
    said = "quick run, with --tolerance 20%, --steps 7, --max-pairs 1, --time 00:07:00"
    assert said in (space.root / "s.md").read_text()


def test_a_quick_run_learns_from_the_others_and_teaches_them_nothing(space):
    def rules(*options):
        planned = space.gate("plan", "scripted", "--cluster", "local", "--json", *options)
        return planned.json["plan"]["rules"]

    space.workload()
    space.run()
    usual = rules()
    assert len(usual["history"]["default"]) == 1
    space.run("--tolerance", "0.1")
    space.gate("run", "--from", "last")
    assert rules() == rules("--max-pairs", "5") == usual
    shorter = rules("--steps", "8")
    assert (shorter["noise"], shorter["history"]) == (usual["noise"], {})
    assert usual["noise"]
    assert not rules("--steps", "4")["noise"]


def test_a_repeat_keeps_what_is_not_given_anew(space):
    space.workload(variants=VARIANTS)
    space.run(*NAMED, "--tolerance", "5%", "--max-pairs", "2")
    anew = ("--label", "again", "--tolerance", "9%", "--variant", "b")
    again = space.gate("run", "--from", "last", "--json", *anew).json
    assert (again["label"], again["url"], again["left_out"]) == ("again", URL, ["a", "c"])
    assert again["quick"] == ["--tolerance 9%", "--max-pairs 2"]
    assert again["variants"][0]["tolerance"] == 0.09
    cleared = space.gate("run", "--from", "last", "--json", "--label", "", "--url", "").json
    assert (cleared["label"], cleared["url"]) == (None, None)
    refused = space.gate("run", "--from", "last", "--steps", "6")
    assert (refused.status, "start a new run" in refused.stderr) == (2, True)


KEPT = "tok/s/GPU, A/A, 3 / 4, /dev/kfd, /opt/rocm/lib/x.so, lib:builds/a, https://h/home/me?a=/b/c"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (KEPT, KEPT),
        ("lib:/home/me/a/lib against lib:/home/me/b/lib.", "lib:.../a/lib against lib:.../b/lib."),
        ("lib:/builds/20261218/rccl.zip (2.30.4)", "lib:.../20261218/rccl.zip (2.30.4)"),
        ("see /srv/gate/runs/1/n1.log:4", "see GATE_HOME/runs/1/n1.log:4"),
        ('File "/scratch/me/train.py", line 3', 'File ".../train.py", line 3'),
        ("P=/nfs/me/a:/nfs/me/b -L/nfs/me/c [/nfs/me/d]", "P=.../a:.../b -L.../c [.../d]"),
        ("file:///nfs/me/a ~me/src/b ../../me/c", ".../a .../b .../c"),
        ("lib:/nfs/Jo Doe/my build env:A=1", "lib:.../my build env:A=1"),
        ("cc -o/nfs/me/a >/nfs/me/b 2>/nfs/me/c", "cc -o.../a >.../b 2>.../c"),
        (r"[rank0]/nfs/me/a\n/nfs/me/b failed\n/nfs/me/c", r"[rank0].../a\n.../b failed\n.../c"),
        ("""'/nfs/Al Bo/old stuff/a b' "P=/nfs/Al Bo/c".""", """'.../a b' "P=.../c"."""),
        (r"/nfs/Al\ Bo/a /nfs/me(old)/private/b", ".../a .../b"),
        ("'/nfs/me/cc -L/nfs/me/b' <scratch>/debug/x", "'.../cc -L.../b' <scratch>/debug/x"),
        ("/nfs/me/a ran at 3 tok/s, and didn't end", ".../a ran at 3 tok/s, and didn't end"),
    ],
)
def test_local_paths_are_cut_to_their_ends(monkeypatch, text, shown):
    monkeypatch.setenv("GATE_HOME", "/srv/gate")
    assert make_path_hider([text], ["/nfs/Jo Doe/my build"])(text) == shown


def test_a_label_keeps_its_words_but_not_a_local_path(space):
    space.workload()
    space.run(
        "--label", f"Fix /api/v1 routing in {space.root}/a", "--url", URL, "--summary", "s.md"
    )
    assert "[Fix /api/v1 routing in .../a]" in (space.root / "s.md").read_text()


def test_a_quoted_log_has_no_local_path(space):
    crash = f"echo 'RuntimeError: cannot open {space.state}/data.bin'; exit 1"
    space.workload()
    space.run("--candidate", f"env:AT_START={crash}", "--summary", "s.md")
    comment = (space.root / "s.md").read_text()
    assert "```\n" in comment
    assert "cannot open .../data.bin" in comment
    assert str(space.root.parent) not in comment


def announcers(space):
    """The processes that supervise this workspace's detached runs."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = file.read_bytes()
        except OSError:
            continue
        if b"gate.cli.announcer" in words and bytes(space.home.runs) in words:
            found.append(int(file.parent.name))
    return found


@pytest.mark.slurm
def test_a_detached_run_is_submitted_again_and_announced_by_itself(space):
    space.workload()
    with inbox() as hook:
        space.site(
            {"checks": {"healthy": ["sh", "-c", "test $SLURMD_NODENAME != n1"]}},
            notifications=[{"url": f"json://{hook.address}"}],
        )
        assert space.run("--detach", *NAMED, "--summary", "s.md").status == 0
        (space.root / "gate.yaml").unlink()
        space.wait_until(lambda: not announcers(space))
    assert [message["title"] for message in hook.received] == [
        "PASS: scripted on local (A/A) (PR #12)"
    ]
    assert space.last.result().attempts == 2
    assert URL in (space.root / "s.md").read_text()
    space.wait_until(lambda: running_conf(space.home.path) is None)


@pytest.mark.slurm
def test_ending_the_announcer_leaves_the_job_and_no_notify_holds(space):
    space.workload(env={"MIDWAY": "until [ -e $STATE/go ]; do sleep 0.1; done"})
    with inbox() as hook:
        space.site(notifications=[{"url": f"json://{hook.address}"}])
        earlier = space.write("s.md", "PASS")
        space.run("--detach", "--no-notify", "--summary", earlier)
        space.wait_for_launch()
        assert not earlier.exists()
        [announcer] = announcers(space)
        os.kill(announcer, signal.SIGTERM)
        (space.state / "go").touch()
        assert (space.gate("attach").status, hook.received) == (0, [])


@pytest.mark.slurm
@pytest.mark.parametrize("runtime", ["apptainer"], indirect=True)
def test_an_artifact_is_judged_accepted_and_repeated_without_its_server(lab, tmp_path):
    space, library = lab.space, images.make_library(tmp_path / "librccl.so", version="2.30.9")
    lab.training()
    with artifact_server() as server:
        lab.configure(builds={"tokens": {server.url: "CI_ACCESS"}})
        packed = tarred({"lib/librccl.so.1": library.read_bytes()}, "gz")
        server.answers["/7/zip"] = Answer(zipped({"rccl.tar.gz": packed}))
        first = lab.train("--candidate", f"lib:{server.url}/7/zip?sig=s1gned", CI_ACCESS="t0ken-7")
    assert first.status == 0, first.text
    assert first.json["candidate"]["library_version"].startswith("2.30.9")
    assert space.gate("baseline", "accept", "last", "--reason", "merged").status == 0
    assert space.gate("plan", "tried").status == 0
    assert space.gate("run", "--from", "last", "--json").json["verdict"] == "pass"
    for file in filter(Path.is_file, (*space.home.runs.rglob("*"), *space.root.rglob("*"))):
        assert not any(secret in file.read_bytes() for secret in (b"s1gned", b"t0ken-7")), file
