"""The default back end: runs Slurm's client programs, and tells silence from an answer."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gate.core.durations import parse_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.processes import NoAnswer, run_command, select_variables
from gate.core.team import shared_home
from gate.slurm.types import CouldNotAsk, Job, Node, Partition, read_job, read_node

# Between the fields of a row. Names, reasons and features may hold any printable character.
SEPARATOR = "\x1f"

_NO_CLIENT_FIX = "run the gate on a host that can submit to Slurm, or try it with `--cluster local`"
_NO_ANSWER = re.compile(
    r"timed out|unable to contact|connection (refused|reset|failure)|communication \w+ failure"
    r"|zero bytes were|(send|receive) failure|in standby mode|authentication (error|failure)"
    r"|munge (en|de)code failed|unexpected message|insane message"
    r"|resource temporarily unavailable|temporarily unable to accept|creation temporarily disabled"
    r"|unable to create job record|unable to process configuration"
    r"|could not establish a configuration",
    re.IGNORECASE,
)
# sbatch's last word. What a site's plugin says before it is free text, in lines of the same form.
_VERDICT = re.compile(r"(?:Batch job submission failed:|cli_filter plugin terminated).*")
_GONE = re.compile(r"Invalid job id|already completing or completed", re.IGNORECASE)
_DENIED = "Access/permission denied"

_JOB_FIELDS = ("%i", "%T", "%N", "%P", "%r", "%S", "%j")
_NODE_FIELDS = "NodeList,StateComplete,PartitionName,Gres,Features,NodeAddr,Reason"

_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER")
_FOR_EVERY_JOB = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ"),
    *_FINDS_THE_CLUSTER,
    # Where rootless container runtimes keep their settings, images and sockets.
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS"),
    *("DOCKER_HOST", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE"),
    *("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF"),
    *("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR", "APPTAINER_AUTH_FILE"),
    *("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD", "ENROOT_*"),
    # The nodes pull the images.
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)
_CHANGE_A_CLIENT = (
    *("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SALLOC_"),
    *("SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SACCT_", "SACCTMGR_"),
)


class Refused(CouldNotAsk):
    """A client failed for a reason other than silence: to a question, that is no answer either."""


class Hidden(Refused):
    """The site does not show this to its users, by `PrivateData` in slurm.conf."""


@contextmanager
def unless_gone() -> Iterator[None]:
    """Leave the block quietly where Slurm answers that the job has ended, or is not there."""
    try:
        yield
    except Refused as error:
        if not _GONE.search(str(error)):
            raise


class Backend:
    """Puts single questions to the controller, with no retries.

    It reads `--format` rows, which keep their shape between releases; JSON does not.
    """

    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        self.env = env
        self.timeout = timeout

    def submit(self, script: Path, env: Mapping[str, str]) -> str:
        answer = self.run(["sbatch", "--parsable", str(script)], env)
        found = re.search(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", answer, re.MULTILINE)
        if not found:
            raise CouldNotAsk(f"sbatch printed no job id: {answer!r}")
        return found[1]

    def queue(self, job_id: str | None = None) -> list[Job]:
        """Return the job with this id, or else all of the user's."""
        which = f"--jobs={job_id}" if job_id else f"--user={os.getuid()}"
        layout = "--format=" + SEPARATOR.join(_JOB_FIELDS)
        # In a federation, the copy that runs may be on another cluster.
        command = ["squeue", "--noheader", "--all", "--sibling", "--states=all", which, layout]
        return [read_job(*row) for row in self.rows(command, len(_JOB_FIELDS))]

    def cancel(self, job_id: str) -> None:
        self.run(["scancel", job_id])

    def nodes(self) -> list[Node]:
        fields = _NODE_FIELDS.split(",")
        layout = "--Format=" + ",".join(f"{field}:{SEPARATOR}" for field in fields)
        nodes: dict[str, Node] = {}
        # A node has a row for each of its partitions.
        for row in self.rows(["sinfo", "--noheader", "--all", "--Node", layout], len(fields)):
            node = read_node(*row)
            earlier = nodes[node.name].partitions if node.name in nodes else ()
            nodes[node.name] = replace(node, partitions=earlier + node.partitions)
        return list(nodes.values())

    def partitions(self) -> list[Partition]:
        layout = "--format=" + SEPARATOR.join(("%P", "%l", "%a"))
        return [
            Partition(name.removesuffix("*"), name.endswith("*"), parse_duration(limit), up == "up")
            for name, limit, up in self.rows(["sinfo", "--noheader", "--all", layout], 3)
        ]

    def version(self) -> str:
        return self.setting("SLURM_VERSION")

    def setting(self, name: str) -> str:
        """Return one value of the controller's configuration."""
        config = self.run(["scontrol", "show", "config"])
        found = re.search(rf"^{name}\s*= (\S+)", config, re.MULTILINE)
        if not found:
            raise CouldNotAsk(f"scontrol did not print {name}")
        return found[1]

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Run a client and return its output. `env` replaces the clients' whole environment."""
        name = Path(command[0]).name
        program = shutil.which(command[0], path=self.env.get("PATH"))
        if program is None:
            raise GateError(CauseKind.CLUSTER, f"{command[0]} is not on PATH: {_NO_CLIENT_FIX}")
        env = {**self.env, "SLURM_TIME_FORMAT": "%s"} if env is None else env
        try:
            done = run_command([program, *command[1:]], self.timeout, env=env)
        except NoAnswer as error:
            raise CouldNotAsk(str(error)) from None
        words = "; ".join(done.stderr.splitlines()) or f"{name} exited with {done.returncode}"
        own_words = (_VERDICT.findall(done.stderr) or [done.stderr])[-1]
        # A client that timed out may print no rows and still exit 0.
        failed = done.returncode or not done.stdout.strip()
        if (failed and _NO_ANSWER.search(own_words)) or done.returncode < 0:
            raise CouldNotAsk(words)
        if failed and _DENIED in own_words:
            raise Hidden(words)
        if done.returncode:
            raise Refused(words)
        return done.stdout

    def rows(self, command: list[str], width: int, separator: str = SEPARATOR) -> list[list[str]]:
        """Run a client and return the lines with `width` fields; a wrapper may print others."""
        rows = (line.split(separator) for line in self.run(command).split("\n"))
        return [[field.strip() for field in row[:width]] for row in rows if len(row) >= width]


# The environments of a job and of Slurm's client programs.


def job_environment(inherited: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Return a job's variables: a fixed list and `names`, so no token or enclosing job gets in.

    A name may end in `*`. Slurm's own variables never pass: sbatch would put them above the script.
    """
    wanted = select_variables(client_environment(inherited), (*_FOR_EVERY_JOB, *names))
    named = {name: inherited[name] for name in wanted}
    if home := shared_home():
        named["GATE_HOME"] = str(home)
    return {"PATH": _path_without_virtualenv(inherited), **named}


def steers_slurm(name: str) -> bool:
    """Tell whether a variable changes what Slurm's clients do or print."""
    return name.startswith(_CHANGE_A_CLIENT) and name not in _FINDS_THE_CLUSTER


def client_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that filter or reshape what Slurm's clients do and print."""
    return {name: value for name, value in inherited.items() if not steers_slurm(name)}


def _path_without_virtualenv(inherited: Mapping[str, str]) -> str:
    def serves_on_a_node(folder: Path) -> bool:
        active = "VIRTUAL_ENV" in inherited and folder.parent == Path(inherited["VIRTUAL_ENV"])
        virtual = active or os.access(folder.parent / "pyvenv.cfg", os.F_OK)
        return folder.is_absolute() and not virtual

    folders = inherited.get("PATH", "").split(os.pathsep)
    return os.pathsep.join(f for f in folders if serves_on_a_node(Path(f))) or os.defpath
