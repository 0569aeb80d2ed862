"""Images in real stores: pulled once, shared through the cache, and removed when unused."""

import json
import os
import re
import subprocess
import time
import uuid
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gate.containers import cache, retries
from gate.containers.checks import check_room, check_sharing
from gate.containers.launch import runtime_of
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import Image, ImageRecipe
from tests.support import images

pytestmark = pytest.mark.slow

DAY = 86400
with_each_store = pytest.mark.parametrize("kind", ["docker", "podman"])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    with (
        images.runtime_site("docker", tmp_path_factory.mktemp("docker")) as docker,
        images.runtime_site("podman", tmp_path_factory.mktemp("podman")) as podman,
    ):
        yield {"docker": docker, "podman": podman}


@pytest.fixture
def nodes(stores, tmp_path):
    """A node of each kind. They share a new cache."""
    return {kind: replace(site, shared_cache=str(tmp_path / "c")) for kind, site in stores.items()}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with images.registry(tmp_path_factory.mktemp("registry")) as host:
        yield host


@pytest.fixture
def publish(host, tmp_path):
    """Pushes a new image of one file."""

    def publish(name=None):
        tree = tmp_path / uuid.uuid4().hex
        tree.mkdir()
        (tree / tree.name).touch()
        name = name or f"{host}/{tree.name}:1"
        return Image(name, images.push(tree, name, "--format=oci"))

    return publish


@pytest.fixture
def wait(monkeypatch):
    """Puts the store's clock forward by some days."""

    def wait(days):
        clock = SimpleNamespace(time=lambda: time.time() + days * DAY)
        monkeypatch.setattr("gate.containers.store.time", clock)

    return wait


def hold(site, image, leader=True):
    return runtime_of(site).hold(image, leader)


def has(site, name):
    return runtime_of(site).store.inspect(name) is not None


def pull_as_user(site, name):
    store = runtime_of(site).store
    store.runtime.require("the user's pull failed", "pull", *store.plain_http_options, name)
    return store.inspect(name).id


def entries(site):
    return list(cache.image_cache(site).iterdir())


def relabel(entry, **changes):
    label = entry / "image.json"
    label.write_text(json.dumps(json.loads(label.read_text()) | changes))


@pytest.mark.parametrize(("first", "second"), [("docker", "podman"), ("podman", "docker")])
def test_one_node_pulls_and_the_other_loads(nodes, publish, long_calls, first, second):
    image = publish()
    leader = hold(nodes[first], image)
    follower = hold(nodes[second], image, leader=False)
    assert hold(nodes[first], image) == leader
    assert hold(nodes[second], image, leader=False) == follower
    calls = long_calls()
    assert [re.search(r" (pull|save|load) ", call)[1] for call in calls] == ["pull", "save", "load"]
    assert leader.image_id == follower.image_id == image.digest
    assert leader.warnings == follower.warnings == ()
    # Under sudo the runtime could open no file in the cache.
    assert not any(nodes[first].shared_cache in call for call in calls)


def test_an_image_may_have_another_id_in_each_store(nodes, publish, tmp_path):
    image = publish()
    leader = hold(nodes["podman"], image)
    # The same layer under another configuration stands in for Docker's containerd store.
    (entry,), tree = (
        entries(nodes["podman"]),
        tmp_path / Path(image.reference).name.partition(":")[0],
    )
    size = images.make_archive(tree, entry / "image.tar", name=None).stat().st_size
    relabel(entry, bytes=size)
    follower = hold(nodes["docker"], image, leader=False)
    assert follower.image != leader.image
    assert replace(follower, image=leader.image) == leader


def test_a_cache_that_cannot_be_written_costs_only_pulls(nodes, publish):
    image = publish()
    Path(nodes["docker"].shared_cache).touch()
    leader = hold(nodes["docker"], image)
    assert not leader.shared
    assert "each node fetches" in leader.warnings[0]
    assert hold(nodes["podman"], image, leader=False).image_id == leader.image_id


def test_a_prepared_image_that_cannot_be_shared_is_still_held(nodes, publish, tmp_path):
    Path(nodes["docker"].shared_cache).touch()
    (tmp_path / "Dockerfile").write_text("ARG BASE\nFROM $BASE\nCOPY Dockerfile /\n")
    image = replace(publish(), recipe=ImageRecipe(str(tmp_path), "Dockerfile", "BASE", "key"))
    users = image.reference.rpartition(":")[0] + f"@{image.digest}"
    pull_as_user(nodes["docker"], users)
    leader = hold(nodes["docker"], image)
    alone = hold(replace(nodes["podman"], shared_cache=""), image)
    assert (leader.shared, alone.warnings) == (False, ())
    assert leader.digest == alone.digest == image.digest
    assert runtime_of(nodes["docker"]).store.inspect(users).names == (users,)


def test_a_damaged_archive_is_passed_over_or_made_again(nodes, publish):
    image = publish()
    hold(nodes["docker"], image)
    archive = entries(nodes["docker"])[0] / "image.tar"
    size = archive.stat().st_size
    archive.write_bytes(b"x" * size)
    assert "itself: cannot load" in hold(nodes["podman"], image, leader=False).warnings[0]
    archive.write_bytes(b"cut short")
    hold(nodes["docker"], image)
    assert archive.stat().st_size == size


@with_each_store
def test_only_the_gates_own_unused_images_are_removed(nodes, publish, wait, kind):
    site = replace(nodes[kind], shared_cache="")
    unused, used, users, adopted = (publish() for _ in range(4))
    pull_as_user(site, users.reference)
    ids = [hold(site, image).image for image in (unused, used, users, adopted)]
    pull_as_user(site, adopted.reference)
    wait(6)
    hold(site, used)
    assert has(site, ids[0])
    wait(11)
    runtime_of(site).store.remove_unused()
    assert [has(site, each) for each in ids] == [False, True, True, True]


@with_each_store
def test_pinning_a_tag_leaves_the_users_tag_where_it_was(nodes, publish, wait, kind):
    site, old = replace(nodes[kind], shared_cache=""), publish()
    users = pull_as_user(site, old.reference)
    new = publish(old.reference)
    held = hold(site, Image(old.reference))
    assert held.digest == new.digest
    wait(11)
    runtime_of(site).store.remove_unused()
    assert not has(site, held.image)
    assert runtime_of(site).store.inspect(old.reference).id == users


@with_each_store
def test_the_users_tag_also_stays_where_they_have_the_new_image(nodes, publish, tmp_path, kind):
    site, name = replace(nodes[kind], shared_cache=""), publish().reference
    users = pull_as_user(site, name)
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / kind).touch()
    for each in (name, f"{name}-new"):
        images.push(tmp_path / "new", each, "--format=oci")
    new = pull_as_user(site, f"{name}-new")
    assert hold(site, Image(name)).image == new
    assert runtime_of(site).store.inspect(name).id == users


def prepared(image, folder):
    (folder / "Dockerfile").write_text("ARG BASE\nFROM $BASE\nCOPY Dockerfile /\nENV A=1\n")
    return replace(image, recipe=ImageRecipe(str(folder), "Dockerfile", "BASE", "key"))


def all_ids(site):
    listing = [*site.runtime_command, "image", "ls", "--all", "--quiet", "--no-trunc"]
    return set(subprocess.check_output(listing, text=True).split())


@pytest.mark.parametrize(("kind", "old"), [("docker", False), ("podman", False), ("podman", True)])
def test_a_prepared_image_never_takes_the_users_nameless_base_along(
    nodes, publish, wait, tmp_path, kind, old
):
    site, base = replace(nodes[kind], shared_cache=""), publish()
    if old:
        refuse = 'case "$*" in *--no-prune*) echo unknown flag >&2; exit 125;; esac; exec "$@"'
        site = replace(site, runtime_command=("sh", "-c", refuse, "sh", *site.runtime_command))
    store, name = runtime_of(site).store, f"localhost/{uuid.uuid4().hex}:1"
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / uuid.uuid4().hex).touch()
    archive = images.make_archive(tmp_path / "tree", tmp_path / "own.tar", name)
    store.runtime.require("the user's load failed", "load", "--input", str(archive))
    users, rebuilt = store.inspect(name).id, pull_as_user(site, base.reference)
    before = all_ids(site)
    hold(site, prepared(Image(name), tmp_path))
    store.runtime.require("the user's tag failed", "tag", rebuilt, name)
    wait(11)
    store.remove_unused()
    assert has(site, users)
    assert all_ids(site) <= before


@with_each_store
def test_the_gates_own_base_goes_with_what_is_built_on_it(nodes, publish, wait, tmp_path, kind):
    site, image = nodes[kind], prepared(publish(), tmp_path)
    before = all_ids(site)
    hold(site, image)
    wait(6)
    hold(site, image)
    for days in (11, 17):
        wait(days)
        runtime_of(site).store.remove_unused()
    assert all_ids(site) <= before


def test_a_job_of_one_node_saves_no_pulled_image(nodes, publish):
    site = replace(nodes["docker"], single_node=True)
    assert hold(site, publish()).warnings == ()
    assert not cache.image_cache(site).exists()


def test_a_tag_that_was_pulled_before_outlasts_its_registry(nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "UNREACHABLE_PAUSES", ())
    (tmp_path / "tree").mkdir()
    with images.registry(tmp_path) as host:
        images.push(tmp_path / "tree", f"{host}/gone:1")
        before = hold(nodes["docker"], Image(f"{host}/gone:1"))
    after = hold(nodes["docker"], Image(f"{host}/gone:1"))
    assert after.image == before.image
    assert "the first node's own copy" in after.warnings[0]
    pinned = Image(f"{host}/gone:1", after.digest)
    assert hold(nodes["podman"], pinned, leader=False).image_id == after.image_id
    (tmp_path / "tree/newer").touch()
    archive = images.make_archive(tmp_path / "tree", tmp_path / "own.tar", f"{host}/gone:1")
    store = runtime_of(nodes["docker"]).store
    store.runtime.require("the user's load failed", "load", "--input", str(archive))
    users = store.inspect(f"{host}/gone:1").id
    assert hold(nodes["docker"], Image(f"{host}/gone:1")).image == users != before.image


@with_each_store
def test_a_full_store_gives_up_older_images_and_then_refuses(nodes, publish, wait, kind):
    older = hold(nodes[kind], publish()).image
    wait(2)
    todays = hold(nodes[kind], publish()).image
    full = replace(nodes[kind], min_free_bytes=1 << 60)
    with pytest.raises(GateError, match=r"the store of images at .*/store is full") as caught:
        hold(full, publish())
    assert caught.value.kind == CauseKind.DISK_FULL
    assert (has(full, older), has(full, todays)) == (False, True)


def test_an_archive_never_takes_the_caches_last_room(nodes, publish):
    image = publish()
    pull_as_user(nodes["docker"], image.reference)
    held = hold(replace(nodes["docker"], min_free_bytes=1 << 60), image)
    assert "MiB needed" in held.warnings[0]
    assert entries(nodes["docker"]) == []


def test_the_leader_clears_old_archives_from_the_cache(nodes, publish):
    site, kept = nodes["docker"], publish()
    hold(site, kept)
    (wanted,) = entries(site)
    hold(site, publish())
    for entry in entries(site):
        os.utime(entry, (time.time() - 3 * DAY,) * 2)
    hold(site, kept)
    assert entries(site) == [wanted]


def test_an_archive_with_other_layers_is_not_used(nodes, publish):
    image = publish()
    hold(nodes["docker"], image)
    relabel(entries(nodes["docker"])[0], layers=["sha256:other"])
    assert "holds another image" in hold(nodes["podman"], image, leader=False).warnings[0]


@with_each_store
def test_the_doctors_trials_leave_nothing_behind(nodes, kind):
    site = nodes[kind]
    listing = [*site.runtime_command, "image", "ls", "--all", "--quiet"]
    before = sorted(subprocess.check_output(listing).split())
    assert "loads it again" in check_sharing(site)
    assert (sorted(subprocess.check_output(listing).split()), entries(site)) == (before, [])
    with pytest.raises(GateError, match=r"/store has [\d.]+ GiB free for images, and `min_free"):
        check_room(replace(site, min_free_bytes=1 << 60))
