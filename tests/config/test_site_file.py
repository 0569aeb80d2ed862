import pytest

from gate.config.site import load_site, load_valid_site
from gate.core.errors import InputError


@pytest.fixture
def site(tmp_path):
    def load(text):
        (tmp_path / "gate.yaml").write_text(text)
        return load_valid_site(tmp_path / "gate.yaml")

    return load


def test_a_site_extends_the_shipped_cluster_with_its_own_facts(site):
    cluster = site(
        """
clusters:
  ours:
    extends: mi355x
    partitions: gpu
    account: 0042
    gres: no
    fabric: {preset: broadcom, ports: ["bnxt_re0:1", "bnxt_re1:1"], interface: fenic0}
"""
    ).cluster(None)
    assert (cluster.name, cluster.runtime, cluster.gpu_architecture) == ("ours", "docker", "gfx950")
    assert (cluster.partitions, cluster.account, cluster.gres) == (("gpu",), "0042", False)
    assert cluster.fabric.env_for(None)["NCCL_IB_HCA"] == "bnxt_re0:1,bnxt_re1:1"
    assert cluster.fabric.env_for(None)["NCCL_IB_GID_INDEX"] == "3"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusters: {ours: {qso: high}}", "did you mean `qos`"),
        ("clusters: {ours: {extends: mi355}}", "did you mean `mi355x`"),
        ("clusters: {a: {extends: b}, b: {extends: a}}", "circle"),
        ('clusters: {ours: {account: "a\\n#SBATCH --uid=0"}}', "one line"),
        ("clusters: {ours: {env: {HF_TOKEN: hf_abcdef}}}", "HF_TOKEN is a secret"),
        ("default_cluster: locl", "did you mean `local`"),
    ],
)
def test_a_slip_is_named(site, text, message):
    with pytest.raises(InputError, match=message):
        site(text)


def test_of_several_clusters_none_is_guessed(site):
    with pytest.raises(InputError, match="several clusters: a, b"):
        site("clusters: {a: {}, b: {}}").cluster(None)


def test_a_named_file_must_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE_CONFIG", str(tmp_path / "nowhere.yaml"))
    with pytest.raises(InputError, match="No such file"):
        load_site()
