"""`gate init`."""

import math
import os

import pytest
import yaml

from gate.config.site import load_valid_site
from gate.core.errors import GateError
from gate.core.plan import SlurmAccess
from gate.setup import init
from gate.setup.init import fabric_setting, locate_slurm, runtime_setting, site_text, slurm_settings
from gate.slurm.client import connect
from gate.slurm.types import Account, Partition, read_node


def node(name, partitions, gres="(null)", features="(null)"):
    return read_node(name, "idle", partitions, gres, features, name, "none")


def survey(nodes, accounts=()):
    names = dict.fromkeys(name for each in nodes for name in each.partitions)
    partitions = [Partition(name, name == "batch", math.inf, name != "old") for name in names]
    settings = list(slurm_settings(nodes, partitions, accounts))
    values = {s.key: s.value for s in settings if s.value is not None}
    return values, {s.key for s in settings if s.guess}, settings


@pytest.mark.slurm
def test_it_describes_a_real_slurm_that_the_doctor_then_reaches(space):
    with connect(SlurmAccess(local=True), space.home.path) as slurm:
        done = space.gate("init", "--cluster", "lab", "--json", **slurm.env)
        assert done.status == 0, done.text
        cluster = load_valid_site(space.root / "gate.yaml").cluster(None)
        assert (cluster.name, cluster.partitions, cluster.gres) == ("lab", ("gpu",), True)
        assert (cluster.gpus_per_node, cluster.slurm_conf) == (8, slurm.env["SLURM_CONF"])
        text = (space.root / "gate.yaml").read_text()
        assert {"gpu", "fabric"} <= set(done.json["guesses"])
        assert text.count("# GUESS: ") == len(done.json["guesses"])
        assert space.gate("validate", "--offline").status == 0

        offline = "env: {PIP_NO_INDEX: 1, HF_HUB_OFFLINE: 1}"
        text = text.replace("# python:", "runtime_command: ['false']")
        space.write("gate.yaml", text.replace("# models:", offline))
        checks = space.gate("doctor", "--image", "localhost/none:1", "--json").json["checks"]
    found = {(check["name"], check["status"]) for check in checks}
    assert found >= {("partitions", "ok"), ("job", "ok"), ("python", "ok"), ("gpus", "failed")}


def test_it_never_overwrites_unless_forced(space):
    file = space.write("gate.yaml", "# mine\n")
    done = space.gate("init", "--cluster", "local")
    assert (done.status, file.read_text(), "--force" in done.stderr) == (2, "# mine\n", True)
    assert space.gate("init", "--cluster", "local", "--force").status == 0
    assert load_valid_site(file).cluster(None).embedded


def test_a_site_that_hides_its_nodes_gets_marked_guesses(space):
    denied = "#!/bin/sh\necho 'slurm_load_partitions: Access/permission denied' >&2; exit 1\n"
    space.write("bin/sinfo", denied).chmod(0o755)
    conf = space.write("slurm.conf", "")
    done = space.gate("init", "--json", SLURM_CONF=conf, PATH=space.root / "bin")
    assert done.status == 0, done.text
    assert {"gpu", "gres", "gpus_per_node", "partitions"} <= set(done.json["guesses"])
    assert load_valid_site(space.root / "gate.yaml").cluster(None).gres


def test_with_no_slurm_it_says_so_and_writes_nothing(space):
    done = space.gate("init", SLURM_CONF="", PATH=str(space.state))
    assert done.status == 3
    assert "this host has no Slurm" in done.stderr
    assert not (space.root / "gate.yaml").exists()


def test_a_client_is_started_only_with_a_configuration(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sinfo").touch(mode=0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path / "bin")})
    monkeypatch.setattr(init, "_USUAL_PLACES", ())
    with pytest.raises(GateError, match="SLURM_CONF"):
        locate_slurm(SlurmAccess())
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/slurm.conf").touch()
    assert locate_slurm(SlurmAccess()).conf == str(tmp_path / "etc/slurm.conf")


def test_a_plain_site_needs_no_guess():
    nodes = [node("c1", "batch"), node("g1", "amd,old", "gpu:amd_instinct_mi355_oam:8(S:0-1)")]
    values, guesses, _ = survey(nodes, [Account("rccl", ("high",))])
    assert values == {
        **{"gpu": "MI355X", "gres": True, "gpus_per_node": 8},
        **{"partitions": ["amd"], "account": "rccl", "qos": "high"},
    }
    assert guesses == set()


def test_other_gpus_in_the_partition_are_kept_out():
    old = [node(name, "all", "gpu:mi300x:8", "ib") for name in ("a", "b")]
    values, guesses, _ = survey([*old, node("c", "all", "gpu:mi355x:8", "ib,new")])
    assert (values["gpu"], values["constraint"], guesses) == ("MI355X", "new", {"gpu"})
    values, *_ = survey([*old, node("c", "all", "gpu:mi355x:8", "ib")])
    assert values["exclude"] == ["a", "b"]


def test_without_gres_the_features_tell_or_else_it_is_a_guess():
    values, guesses, _ = survey([node("c", "batch"), node("g", "amd", features="MI325X")])
    assert (values["gpu"], values["gres"], values["partitions"]) == ("MI325X", False, ["amd"])
    assert guesses == {"gpus_per_node"}
    values, guesses, _ = survey([node("c", "batch"), node("g", "amd")])
    assert (values["partitions"], guesses) == (["batch"], {"gpu", "gpus_per_node", "partitions"})


def test_odd_names_stay_text():
    accounts = [Account("007", ("a", "b")), Account("x: #y", ())]
    values, guesses, settings = survey([node("g", "no,1e3", "gpu:8")], accounts)
    assert guesses == {"gpu", "account", "qos"}
    assert yaml.safe_load(site_text("on", settings))["clusters"] == {"on": values}


def test_the_fabric_is_the_kind_with_most_active_ports():
    states = dict.fromkeys(["mlx5_0:1", "bnxt_re10:1", "bnxt_re2:1"], "ACTIVE")
    setting = fabric_setting(states | {"bnxt_re3:1": "DOWN"})
    assert setting.value == {"preset": "broadcom", "ports": ["bnxt_re2:1", "bnxt_re10:1"]}


def test_enroot_means_pyxis(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert runtime_setting().guess
    (tmp_path / "enroot").touch(mode=0o755)
    assert (runtime_setting().value, runtime_setting().guess) == ("pyxis", False)
