"""Two real accounts in one GATE_HOME."""

import os
import pwd
import shutil
import signal
import stat
import subprocess

import pytest

from tests.support.images import make_library, require
from tests.support.site_cluster import running_site
from tests.support.team import TEAM, working_team

ANN, BOB = 54321, 54322  # with no login names
RUN = ("run", "scripted", "--cluster", "local", "--json")
PRUNE = ("prune", "--older-than", "0s", "--json")
ODD_OUTPUTS = (
    'cd "$GATE_OUTPUT"; (umask 077; mkdir -p $NODE_RANK/in; echo "$HF_TOKEN" >$NODE_RANK/in/file); '
    "chmod 500 $NODE_RANK/in"
)


@pytest.fixture
def team(request):
    with working_team(in_process=not request.node.get_closest_marker("slurm")) as found:
        yield found


@pytest.fixture
def named():
    found = [entry for entry in pwd.getpwall() if entry.pw_name in ("daemon", "nobody")]
    if len(found) < 2:
        pytest.skip("Slurm needs login names, and this host lacks `daemon` or `nobody`")
    return found


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_summary_in_the_home_is_the_teams(team):
    team.workload()
    team.space.site()
    comment, junit = team.home.path / "pr/comment.md", team.home.path / "junit.xml"
    for uid in (ANN, BOB):
        team.account(uid, 0o077).ok(*RUN, "--label", uid, "--summary", comment, "--junit", junit)
        assert (f"({uid})" in comment.read_text(), team.closed()) == (True, [])


@pytest.mark.parametrize(("home_mode", "umask"), [(0o770, 0o077), (0o2775, 0o022)])
def test_a_second_account_does_everything_with_no_chmod(team, home_mode, umask):
    team.home.path.chmod(home_mode)
    team.workload(env={"AT_START": ODD_OUTPUTS})
    team.space.site(schedules={"mine": {"legs": [{"workload": "scripted"}]}})
    ann, bob = team.account(ANN, umask), team.account(BOB, 0o027)
    first = ann.ok(*RUN, "--candidate", "env:A=1", "--summary", ann.own / "s.md").json["run"]
    ann.ok("baseline", "accept", "last", "--reason", "first")
    for account in (ann, bob):
        account.ok("schedule", "run", "mine", "--candidate", "env:A=2")
    assert bob.ok("run", "--from", first, "--json").json["owner"] == str(BOB)
    assert bob.ok("rescore", first, "--json").json["owner"] == str(ANN)
    bob.ok("history", "--set-aside", first, "--reason", "odd")
    ann.ok("history", "--restore", first)
    bob.ok("baseline", "accept", first, "--reason", "again")
    ann.ok("baseline", "undo")
    assert "iteration" in bob.ok("logs", first).stdout
    bob.ok("reproduce", first, "--out", bob.own / "again")
    for account in (ann, bob):
        account.ok("report", "--out", team.home.path / "pages")
    assert team.closed() == []
    pruned = bob.ok(*PRUNE).json
    assert (pruned["runs"], pruned["warnings"]) == (team.home.run_ids(), [])
    assert mode(ann.own / "s.md") == 0o666 & ~umask
    assert {mode(path) & ~0o750 for path in bob.own.rglob("*")} == {0}


def test_last_is_never_a_teammates_run_where_something_changes(team):
    team.workload()
    ann, bob = team.account(ANN, 0o077), team.account(BOB, 0o077)
    hers = ann.gate(*RUN, "--candidate", "env:STEP_MS=1300", "--label", "PR 7").json["run"]
    for words in (
        ("baseline", "accept", "last", "--reason", "x"),
        ("history", "--set-aside", "last", "--reason", "x"),
        ("history", "--restore", "last"),
        ("run", "--from", "last"),
        *((command, "last") for command in ("cancel", "attach", "rescore", "shell")),
    ):
        done = bob.gate(*words)
        assert (done.status, f"{hers}, by {ANN}" in done.stderr) == (2, True), words
    status = bob.ok("status", "last", "--json").json
    assert (status["run"], status["owner"], status["label"]) == (hers, str(ANN), "PR 7")
    assert f"{ANN}" in bob.ok("status").stdout
    his = bob.ok(*RUN, "--candidate", "env:A=1").json["run"]
    accepted = ann.ok("baseline", "accept", "last", "--reason", "x").stdout
    assert f"{hers} (PR 7), run by {ANN}, whose verdict is regression" in accepted
    named = ann.ok("baseline", "accept", his, "--reason", "x", "--json").json
    assert (named["owner"], named["verdict"], named["by"]) == (str(BOB), "pass", str(ANN))


def test_a_private_home_stays_private_and_a_closed_run_is_only_a_warning(team):
    team.workload()
    ann, bob = team.account(ANN, 0o022), team.account(BOB, 0o077)
    os.chown(team.home.path, ANN, TEAM)
    team.home.path.chmod(0o750)
    old = ann.ok(*RUN).json["run"]
    ann.ok("baseline", "accept", old, "--reason", "x")
    made = [path.stat() for path in team.home.path.rglob("*")]
    assert {(status.st_gid, status.st_mode & 0o7022) for status in made} == {(ANN, 0)}
    team.home.path.chmod(0o770)
    refused = bob.gate(*RUN)
    assert refused.status == 3
    assert f"{team.home.runs} belongs to {ANN}" in refused.json["cause"]["message"]
    assert f"accepted-runs belongs to {ANN}" in bob.gate("baseline", "undo").stderr
    assert bob.ok("baseline", "scripted", "--json").json[0]["run"] == old
    ann.ok("status")
    bob.ok("baseline", "undo")
    new = bob.ok("run", "--from", old, "--json").json["run"]
    for words in (("--dry-run",), ()):
        pruned = bob.ok(*PRUNE, *words).json
        [warning] = pruned["warnings"]
        assert (pruned["runs"], f"{old} belongs to {ANN}" in warning) == ([new], True)
    assert team.home.folder(old).loop.exists()


def test_secrets_stay_closed_and_an_outsider_opens_nothing_to_its_own_group(team):
    team.workload()
    secret = team.space.write("workloads/secrets.env", "HF_TOKEN=hf_0123456789abcdef\n")
    os.chown(secret, ANN, ANN)
    secret.chmod(0o600)
    for folder in (team.home.path, team.space.root):
        os.chown(folder, ANN, TEAM)
    team.account(ANN, 0o077, extra_groups=[]).ok(*RUN)
    assert (team.space.last.files / "secrets.env").is_symlink()
    assert (mode(secret), mode(team.space.last.path)) == (0o600, 0o700)


def test_a_run_from_a_closed_folder_with_secret_files_is_repeated(team):
    ann, bob = team.account(ANN, 0o077), team.account(BOB, 0o077)
    team.workload()
    for name in (".env", "conf/secrets.env", ".hidden/file"):
        team.space.write(f"workloads/{name}", "HF_TOKEN=hf_0123456789abcdef\n")
    hers = shutil.move(team.space.root / "workloads", ann.own)
    ann.own.chmod(0o700)
    run = ann.ok("run", f"{hers}/scripted.yaml", "--cluster", "local", "--json").json["run"]
    bob.ok("run", "--from", run)
    assert ".env" in bob.ok("reproduce", run, "--out", bob.own / "again").stderr
    assert bob.do("grep", "-Rls", "hf_0123", team.home.path, bob.own).stdout == ""


def test_a_cache_on_another_disk_is_shared_too(team):
    ann, elsewhere = team.account(ANN, 0o077), team.space.state
    team.home.cache.symlink_to(elsewhere)
    make = (
        "from gate.core.files import make_once; from gate.store.home import gate_home; "
        "make_once(gate_home().cache / 'images/one', id)"
    )
    assert ann.do(team.python, "-c", make).status == 0
    assert {(mode(p), p.stat().st_gid) for p in elsewhere.rglob("*")} == {(0o2770, TEAM)}


def test_a_teammate_uses_and_prunes_what_another_fetched_and_kept(team):
    require("git", "cc")
    ann, bob = team.account(ANN, 0o077), team.account(BOB, 0o077)
    repository, library = ann.own / "scripts", make_library(ann.own / "lib/librccl.so")
    script = (
        f"git init -q {repository} && cd {repository} && touch file && git add file && "
        "git -c user.name=a -c user.email=a@b commit -qm one && git rev-parse HEAD"
    )
    commit = ann.do("sh", "-c", script).stdout.strip()
    os.chown(library, ANN, ANN)
    library.chmod(0o600)
    fetch = (
        "from gate.builds.git import fetch_source; from gate.store.home import gate_home; "
        f"home = gate_home(); found = fetch_source('{repository}', '{commit}', home.sources); "
        "(found / 'file').read_text(); "
    )
    keep = (
        "from gate.builds.libraries import find_library; from gate.builds.spec import parse_spec; "
        f"find_library(parse_spec('lib:{library}'), home.path, home.path, store=True)"
    )
    link = (
        "from gate.core.files import link_tree, make_once; [kept] = home.libraries.iterdir(); "
        "make_once(home.cache / 'images/pulled-1', lambda new: link_tree(kept, new))"
    )
    for account, code in ((ann, fetch + keep), (bob, fetch + link)):
        done = account.do(team.python, "-c", code)
        assert done.status == 0, done.text
    image = team.home.cache / "images/pulled-1"
    assert ((image / "lib/librccl.so").stat().st_nlink, team.closed()) == (2, [])
    assert mode(library) == 0o600
    os.utime(image, (0, 0))
    assert ann.ok(*PRUNE).json["images"] == ["pulled-1"]


def test_a_killed_schedule_of_one_account_does_not_lock_out_another(team):
    team.workload()
    team.space.site(schedules={"mine": {"legs": [{"workload": "scripted"}]}})
    ann, bob = team.account(ANN, 0o077), team.account(BOB, 0o077)
    hold = (
        "from gate.schedule.overlap import hold_lock; from gate.store.home import gate_home\n"
        "with hold_lock(gate_home(), 'mine', 'local'): print(flush=True); input()"
    )
    holder = ann.start(team.python, "-c", hold)
    assert holder.stdout.readline()
    blocked = bob.gate("schedule", "run", "mine", "--json").json
    assert f"running already, as process {holder.pid}" in blocked["cause"]["message"]
    holder.kill()
    holder.wait()
    bob.ok("schedule", "run", "mine")


@pytest.mark.slurm
def test_a_teammates_job_is_watched_and_never_cancelled(team, named):
    go = team.space.state / "go"
    waits = f"{ODD_OUTPUTS}; echo waiting; until [[ -e {go} ]]; do sleep 0.1; done"
    team.workload(env={"AT_START": waits}, secrets=["HF_TOKEN"])
    team.space.site(local={"scratch": str(team.folder / "nodes/scratch")})
    (team.folder / "nodes").mkdir()
    (team.folder / "nodes").chmod(0o1777)
    ann, bob = (team.account(entry.pw_uid, 0o077) for entry in named)
    token = {"HF_TOKEN": "hf_0123456789abcdef"}
    run = ann.ok(*RUN, "--detach", **token).json["run"]
    team.cleanup.callback(ann.gate, "cancel", run)
    team.space.wait_for_launch()
    status = bob.ok("status", run, "--json").json
    assert (status["state"], status["owner"]) == ("running", named[0].pw_name)
    assert "waiting" in bob.ok("logs", run).stdout
    refused = bob.gate("cancel", run)
    assert (refused.status, "only its owner can cancel it" in refused.stderr) == (2, True)
    impatient, patient = (bob.start_gate("attach", run, "--json") for _ in range(2))
    assert "only watched" in impatient.stderr.readline()
    impatient.send_signal(signal.SIGINT)
    assert team.space.finish(impatient).status == 3
    go.touch()
    watched = team.space.finish(patient)
    assert (watched.status, watched.json["owner"]) == (0, named[0].pw_name), watched.text
    ann.ok("attach", run, **token)
    bob.ok("run", "--from", run, **token)
    assert team.closed() == []
    assert {mode(own) & 0o777 for own in (team.folder / "nodes/scratch").iterdir()} == {0o700}
    grep = [shutil.which("grep"), "-rl", token["HF_TOKEN"], team.home.path]
    assert subprocess.run(grep, capture_output=True, text=True).stdout == ""
    pruned = bob.ok(*PRUNE).json
    assert (len(pruned["runs"]), pruned["warnings"]) == (2, [])


@pytest.mark.slurm
def test_a_job_that_the_site_hides_is_not_taken_for_lost(team, named):
    team.workload(env={"AT_START": "echo waiting; sleep 600"})
    # A slurmd that is root takes a job's further groups from /etc/group, which lacks the team.
    ann, bob = (team.account(entry.pw_uid, 0o077, group=TEAM) for entry in named)
    with running_site("PrivateData=jobs") as cluster:
        cluster.conf.parent.chmod(0o755)
        site = {"slurm_conf": str(cluster.conf), "gpu": "CPU", "python": str(team.python)}
        site |= {"scratch": str(team.space.state), "min_free_disk": "1M"}
        team.space.site(clusters={"site": site}, default_cluster="site")
        started = ann.ok("run", "scripted", "--detach", "--json").json
        run = started["run"]
        team.space.wait_for_launch()
        assert bob.ok("status", run, "--json").json["state"] == "running"
        refused = bob.gate("cancel", run)
        assert (refused.status, f"scancel {started['job_id']}" in refused.stderr) == (2, True)
        cluster.ask("scancel", started["job_id"])
        team.space.wait_until(lambda: team.space.last.allocations()[0].ended)
        closed = bob.ok("cancel", run, "--json").json
        assert (closed["verdict"], closed["owner"]) == ("error", named[0].pw_name)
        ann.gate("attach", run)
    assert (len(team.space.last.submissions()), team.closed()) == (1, [])
