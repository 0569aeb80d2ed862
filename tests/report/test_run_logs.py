"""The copies of a run's logs in a report."""

from dataclasses import replace

from gate.core.enums import CauseKind
from gate.core.records import Cause
from gate.report.run_logs import LogCopier
from scripts.simulated_runs import launches_of, plan_of, store


def with_logs(home, size=100):
    plan = plan_of()
    *launches, last = launches_of(plan)
    launches.append(replace(last, failure=Cause(CauseKind.CRASH, "crashed", "n2")))
    folder = store(home, plan, launches)
    for launch in launches:
        for node in ("n1", "n2"):
            folder.log(launch, node).write_text("x" * size)
    return folder, launches


def test_the_failing_node_comes_first_and_the_room_is_the_whole_reports(space):
    folder, launches = with_logs(space.home)
    copier = LogCopier(space.root / "out", room=250)
    logs = copier.copy(folder, launches)
    names = [link.name for link in logs.by_launch[folder.launch(launches[3])]]
    assert (logs.total, logs.copied, names) == (8, 2, ["n2.log", "n1.log"])
    assert copier.copy(folder, launches).copied == 0


def test_a_link_is_not_followed(space):
    folder, launches = with_logs(space.home)
    folder.log(launches[0], "n3").symlink_to(folder.plan_file)
    logs = LogCopier(space.root / "out").copy(folder, launches)
    assert (logs.total, logs.copied, list(space.root.glob("out/**/n3*"))) == (9, 8, [])


def test_a_page_says_where_the_logs_are_that_it_cannot_link(space):
    folder, _ = with_logs(space.home)
    (space.root / "out").mkdir()
    (space.root / "out/logs").touch()
    assert space.gate("report", "last", "--out", "out").status == 0
    page = (space.root / "out/index.html").read_text()
    said = ("has no copy of them", f"gate logs {folder.path.name}", str(folder.path))
    assert ([text for text in said if text not in page], 'href="logs/' in page) == ([], False)


def test_pruned_logs_are_not_linked(space):
    with_logs(space.home)
    assert space.gate("prune", "--older-than", "0s").status == 0
    space.gate("report", "last", "--out", "out")
    page = (space.root / "out/index.html").read_text()
    assert ("logs were pruned" in page, 'href="logs/' in page) == (True, False)
