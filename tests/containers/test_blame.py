"""Who is blamed when nodes cannot get a build ready. The agents' replies are scripted."""

import math
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gate.containers.library_swap import StagedBuild
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import Build, Deadlines, Image, NodeSite
from gate.core.records import Cause
from gate.job.nodes import NodeFault, Nodes
from gate.job.protocol import Reply

BUILD = Build(("stock",), ("stock",), image=Image("example.org/train:1"))
HELD = StagedBuild("sha256:id", "sha256:digest", "sha256:digest")


def scripted(**answers):
    """Three nodes, each with what it holds or the kind of its failure; and the orders they got."""
    site = NodeSite(shared_cache="/shared")
    plan = SimpleNamespace(site=site, recipes=(), builds=(BUILD,), deadlines=Deadlines(1, 1, 1))
    nodes, orders = Nodes(plan, "job", ("a", "b", "c"), math.inf), []

    def reply(answer):
        failed = isinstance(answer, CauseKind)
        return Reply("done", error=Cause(answer, "no")) if failed else Reply("done", staged=answer)

    def ask(order, names, *_):
        orders.append(order)
        return {name: reply(answers.get(name, HELD)) for name in names}

    nodes.ask = ask
    return nodes, orders


@pytest.mark.parametrize(
    ("answers", "kind", "excluded"),
    [
        ({"a": CauseKind.REGISTRY}, CauseKind.REGISTRY, ()),
        ({"c": CauseKind.REGISTRY}, CauseKind.REGISTRY, ()),
        ({"b": CauseKind.IMAGE, "c": CauseKind.REGISTRY}, CauseKind.REGISTRY, ()),
        ({"a": CauseKind.IMAGE}, CauseKind.IMAGE, ()),
        ({"b": CauseKind.STORAGE, "c": CauseKind.STORAGE}, CauseKind.STORAGE, ()),
        ({"a": CauseKind.DISK_FULL}, CauseKind.NODE_FAILURE, ("a",)),
        ({"b": CauseKind.IMAGE}, CauseKind.NODE_FAILURE, ("b",)),
        ({"c": replace(HELD, digest="sha256:other")}, CauseKind.NODE_FAILURE, ("c",)),
        ({"c": replace(HELD, image_id="prepared:other")}, CauseKind.NODE_FAILURE, ("c",)),
    ],
)
def test_nodes_are_excluded_only_where_others_may_do_better(answers, kind, excluded):
    with pytest.raises(GateError) as caught:
        scripted(**answers)[0].stage(BUILD, "tools")
    named = caught.value.nodes if isinstance(caught.value, NodeFault) else ()
    assert (caught.value.kind, named) == (kind, excluded)


def test_a_stores_own_id_does_not_count_and_every_warning_does():
    nodes, orders = scripted(c=replace(HELD, image="sha256:another", warnings=("pulled",)))
    staged = nodes.stage(BUILD, "tools")
    assert (staged["a"].warnings, staged["c"].image) == (("pulled",), "sha256:another")
    assert [(o.staging.leader, o.staging.build.image.digest) for o in orders] == [
        (True, None),
        (False, HELD.digest),
    ]


def test_where_sharing_failed_each_node_fetches_for_itself():
    nodes, orders = scripted(a=replace(HELD, shared=False), b=replace(HELD, image_id="prepared:b"))
    assert set(nodes.stage(BUILD, "tools")) == {"a", "b", "c"}
    assert (orders[1].staging.leader, orders[1].site.shared_cache) == (True, "")


def test_a_long_job_renews_its_images_before_it_stages_another(monkeypatch):
    nodes, orders = scripted()
    nodes.stage(BUILD, "tools")
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    nodes.stage(replace(BUILD, specs=("next",)), "tools")
    assert [order.staging.build.label for order in orders[2:]] == ["stock"] * 2 + ["next"] * 2
