import pytest

from gate.config.schedule import plan_legs
from gate.config.site import load_valid_site


def listed(space, *arguments):
    return {entry["name"] for entry in space.gate("list", "--json", *arguments).json}


def legs(space, schedule):
    site = load_valid_site(space.root / "gate.yaml")
    return [leg.name for leg in plan_legs(site, schedule, site.clusters["mi355x"])]


def test_hidden_workloads_leave_lists_checks_and_shipped_schedules(space):
    space.site(hide_workloads=["deepseek-*", "rccl-collectives"])
    hidden = listed(space, "--all") - listed(space)
    assert hidden == {"deepseek-r1-sglang-disagg", "rccl-collectives"}
    assert hidden.isdisjoint(space.gate("validate", "--offline", "--json").json["workloads"])
    assert hidden.isdisjoint(each["workload"] for each in space.gate("baseline", "--json").json)
    assert legs(space, "nightly") == ["llama-3.1-70b-training"]


def test_what_the_site_itself_names_is_never_hidden(space):
    space.write("workloads/mine.yaml", "name: mine\nextends: rccl-collectives\ntags: [weekly]\n")
    own = {"legs": [{"workload": "rccl-collectives"}, {"tag": "weekly"}]}
    space.site(hide_workloads="*", schedules={"nightly": own})
    assert listed(space) == {"mine"}
    assert legs(space, "nightly") == ["rccl-collectives", "mine"]


def test_a_name_that_hides_nothing_gets_a_warning(space):
    space.site(hide_workloads=["rccl-colectives"])
    done = space.gate("validate", "--offline")
    assert "no shipped workload is called `rccl-colectives`" in done.stdout
    assert "rccl-collectives" in listed(space)


@pytest.mark.parametrize("text", ["clusters: [", "hide_workloads: null", "hide_workloads: {a: b}"])
def test_an_odd_site_file_does_not_stop_the_listing(space, text):
    space.write("gate.yaml", text)
    assert "rccl-collectives" in listed(space)
