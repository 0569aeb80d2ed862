import subprocess
from dataclasses import dataclass
from pathlib import Path
from shutil import copytree

import pytest
import yaml

from gate.core.plan import NodeSite
from tests.support import images
from tests.support.workspace import Workspace

all_runtimes = pytest.mark.parametrize("runtime", ["podman", "apptainer", "docker"], indirect=True)


@dataclass
class Lab:
    """The local Slurm and a real runtime, standing in for a site with MI355X nodes."""

    space: Workspace
    runtime: NodeSite
    image: str
    source: dict
    # What a container that runs these tests may not have to give.
    refused = (
        *("--privileged", "--cap-add", "--group-add", "--security-opt"),
        *("--ulimit memlock", "--ulimit nofile=1048576"),
    )

    def configure(self, builds=None, waivers=None, **changes):
        cluster = {
            "extends": "local",
            "gpu": "MI355X",
            "runtime": self.runtime.runtime,
            "runtime_command": list(self.runtime.runtime_command),
            "runtime_options": list(self.runtime.runtime_options),
            "refused_options": [*self.refused, *self.runtime.refused_options],
            "devices": [],
            "fabric": {"preset": "auto"},
            "waivers": {"gpus": "this machine has none", **(waivers or {})},
            **changes,
        }
        self.space.site(clusters={"lab": cluster}, default_cluster="lab", builds=builds or {})

    def workload(self, extends, **keys):
        settings = {
            "name": "tried",
            "extends": extends,
            "image": self.image,
            "noise": 0.005,
            **keys,
        }
        self.space.write(f"workloads/{settings['name']}.yaml", yaml.safe_dump(settings))

    def training(self, **keys):
        self.workload("llama-3.1-70b-pp4-training", source=self.source, **keys)

    def run(self, *arguments, workload="tried", **env):
        return self.space.gate("run", workload, "--json", *arguments, **env)

    def train(self, *arguments, **env):
        return self.run("--variant", "BF16", *arguments, **env)


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    return images.make_tree(tmp_path_factory.mktemp("image") / "tree", programs=["bash"])


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A repository in MAD's place."""
    root = tmp_path_factory.mktemp("repository")
    copytree(Path(__file__).with_name("scripts"), root / "scripts")
    git = ["git", "-C", root, "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the scripts"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return {"git": str(root), "commit": commit, "folder": "scripts"}


@pytest.fixture(scope="session")
def runtime(request, tmp_path_factory, tree):
    name = getattr(request, "param", "podman")
    with images.runtime_site(name, tmp_path_factory.mktemp(name)) as site:
        yield site, images.install_image(site, tree)


@pytest.fixture
def lab(space, runtime, source):
    made = Lab(space, *runtime, source)
    made.configure()
    return made
