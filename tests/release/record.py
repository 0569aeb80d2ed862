"""Stores what the installed gate writes and answers, in a release's folder. See README.md."""

import json
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import gate
from tests.release import interface
from tests.release.answers import ask, ask_python
from tests.release.stored import Copy, is_text, read_files

BF16 = "--variant BF16"
LOG = "../home/runs/{%s}/attempt-1/%s/n2.log"
# What a user does, in order. {NAME} stands for the id of the run that the step NAME made.
STEPS = {
    "same_build": f"run training {BF16}",
    "pass": f"run training {BF16} --candidate env:STEP_MS=1001",
    "regression": f"run training {BF16} --candidate env:STEP_MS=1200",
    "crash": f"run training {BF16} --candidate env:FAULT=crash",
    "bisect": f"bisect training stock env:STEP_MS=1001 env:STEP_MS=1300 {BF16}",
    "suite": "run suite --candidate env:BROKEN=wrong",
    "scheduled": "schedule run evening",
    "set_aside": f"run training {BF16} --candidate env:STEP_MS=800",
    "setting_aside": "history --set-aside {set_aside} --reason maintenance",
    "accepting": "baseline accept {pass} --reason agreed",
    "detached": f"run training {BF16} --candidate env:STEP_MS=1003 --detach",
    "attached": "attach {detached}",
    "library": "run library --candidate lib:builds/librccl.so.1 --config podman.yaml",
    "accepting_library": "baseline accept {library} --reason released",
    "import": "import old-results.csv",
    "doctor": "doctor --cluster local",
}
# Asked of the stored data. Each answer is kept whole.
QUESTIONS = [
    *("status", "status --json", "status --last 2 --json", "status last --json"),
    *("history", "history --json", "history --csv", "history suite --cluster local --json"),
    *("baseline", "baseline training --json", "baseline suite --json"),
    *("baseline library --json", "history library --json"),
    *("coverage", "coverage --markdown", "coverage --json", "coverage --tag functional --json"),
    *("report --out ../report --json", "report {crash} --out ../page --json"),
    *("prune --dry-run --json", "prune --older-than 7d --dry-run --json"),
    *("schedule --json", "schedule list --json", "schedule export --to cron"),
    *("plan training --json", "plan suite --json", "validate training suite --json"),
    *("logs {crash}", "logs {regression} --launch 2 --node n2 --tail 3"),
    *("attach {regression} --report-only", "cancel {pass} --json"),
    f"parse {LOG % ('crash', '02-BF16-candidate')} --json",
    f"compare --baseline {LOG % ('pass', '01-BF16-baseline')}"
    f" --candidate {LOG % ('regression', '02-BF16-candidate')} --json",
]
QUESTIONS_OF_EACH_RUN = ["attach {} --json", "rescore {} --json", "logs {} --paths"]
# Their answers depend on what is shipped, or are refusals. Only status and keys are kept.
OTHER_COMMANDS = [
    "list --json",
    "init --cluster local --config ../new.yaml --json",
    "history --restore {set_aside} --json",
    "plan llama-3.1-70b-pp4-training --cluster mi355x --offline --json",
    "validate no-such-workload --json",
    "run no-such-workload --json",
    "run --no-such-flag --json",
    "report --out gate.yaml/report --json",
]
# No command lists these, so they are copied from the documentation.
WORDS = {
    "verdicts": "pass improved regression error inconclusive unjudged",
    "causes": """crash out_of_memory nan_loss collective_timeout stopped_early hang no_results
        sockets proof loss_diverged test_failure tests_gone skipped node_failure cluster rejected
        queue time_limit preempted cancelled interrupted job_lost disk_full storage
        candidate_missing candidate_stale baseline_missing image library registry source overlap
        invalid internal""",
    "variables": """GATE_HOME GATE_CONFIG GITHUB_STEP_SUMMARY SLURM_CONF DOCKER_CONFIG NNODES
        NODE_RANK GPUS_PER_NODE MASTER_ADDR MASTER_PORT GATE_STEPS GATE_OUTPUT GATE_PYTHON GATE_PID
        GATE_CONTAINER GATE_USER""",
}
EXIT_CODES = {"pass": 0, "improved": 0, "regression": 1, "error": 3, "inconclusive": 4}
MODULES = ["gate.cpu.megatron", "gate.cpu.maxtext"]


def take_steps(copy, steps):
    """Returns each step's outcome, and the ids of the runs."""
    outcomes, runs = {}, {}
    for name, command in steps.items():
        done = outcomes[name] = copy.start(*command.format(**runs).split(), "--json")
        print(f"{name}: exit {done.status}")
        if isinstance(done.json, dict):
            runs[name] = done.json.get("legs", [done.json])[0].get("run")
    return outcomes, runs


@contextmanager
def provide_containers(copy):
    """A tiny image in a private Podman, and a library to put in it."""
    from tests.support import images

    # Podman's folders go where the placeholder covers them.
    with (
        mock.patch.object(tempfile, "tempdir", str(copy.folder)),
        images.runtime_site("podman", copy.folder / "podman") as podman,
    ):
        images.install_image(podman, images.make_tree(copy.folder / "image"))
        images.make_library(copy.site / "builds/librccl.so.1")
        refused = ["--privileged", "--cap-add", "--group-add", "--security-opt"]
        local = {
            "runtime_command": podman.runtime_command,
            "runtime_options": podman.runtime_options,
            "refused_options": [*refused, "--ulimit memlock", "--ulimit nofile=1048576"],
        }
        site = {"default_cluster": "local", "clusters": {"local": local}}
        (copy.site / "podman.yaml").write_text(json.dumps(site))
        yield


def outline(done):
    return {"status": done.status, "keys": sorted(interface.list_keys(done.json))}


def store(copy, name, content):
    for placeholder, value in copy.placeholders.items():
        # Whole words only: a short name of a host or a user may be part of another word.
        word = rf"(?<![\w-]){re.escape(value)}(?![\w-])"
        if is_text(content):
            content = re.sub(word, placeholder, content.decode()).encode()
    file = copy.release / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def store_json(copy, name, data):
    store(copy, name, json.dumps(data, indent=1).encode() + b"\n")


def store_files(copy):
    parts = ("runs", "imported", "accepted-runs", "libraries", "pins")
    for part in (*(f"home/{part}" for part in parts), "site/baselines"):
        for name, content in read_files(copy.folder / part).items():
            if not {"loop.pyz", "tools"} & set(Path(name).parts):
                store(copy, f"{part}/{name}", content)


def store_answers(copy, runs):
    questions = [question.format(**runs) for question in QUESTIONS]
    for run in sorted(path.name for path in (copy.home / "runs").iterdir()):
        questions += [question.format(run) for question in QUESTIONS_OF_EACH_RUN]
    store_json(copy, "python.json", ask_python(copy))
    # One line for each answer keeps the file small.
    lines = [f"{json.dumps(each)}: {json.dumps(ask(copy, each))}" for each in questions]
    store(copy, "answers.json", ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def store_fingerprints(copy):
    found = {}
    for workload in copy.call("list", "--json").json:
        for cluster in ("mi355x", "local"):
            command = f"plan {workload['name']} --cluster {cluster} --offline --json"
            done = copy.call(*command.split())
            if done.status == 0:
                plan = done.json["plan"]
                found[command] = {
                    "fingerprint": plan["fingerprint"],
                    "noise": plan["rules"]["noise"],
                }
    store_json(copy, "fingerprints.json", found)


def store_interface(copy, outcomes, runs):
    kinds = ("workload", "site", "expectations")
    others = [command.format(**runs) for command in OTHER_COMMANDS]
    described = {
        "commands": interface.describe_commands(copy),
        "schemas": {kind: interface.describe_schema(copy, kind) for kind in kinds},
        "functions": {name: interface.describe_function(name) for name in gate.__all__},
        "records": interface.list_record_keys(copy),
        "steps": {name: {"command": STEPS[name], **outline(outcomes[name])} for name in STEPS},
        "outputs": {command: outline(copy.call(*command.split())) for command in others},
        "knobs": copy.call("knobs", "workloads/suite/run.sh", "--json").json,
        "words": {kind: words.split() for kind, words in WORDS.items()},
        "exit_codes": EXIT_CODES,
        "modules": MODULES,
    }
    store_json(copy, "interface.json", described)


def record(release, scratch):
    if (release / "home").exists():
        sys.exit(f"{release} is recorded already, and a release's data never changes")
    print(f"Recording the gate in {Path(gate.__file__).parent}")
    original = Copy(release, scratch / "original").unpack(["site"])
    with provide_containers(original):
        outcomes, runs = take_steps(original, STEPS)
    store_files(original)
    # The answers come from copies of what was stored, as they will in the tests.
    store_fingerprints(Copy(release, scratch / "fingerprints").unpack())
    store_answers(Copy(release, scratch / "answers").unpack(), runs)
    store_interface(Copy(release, scratch / "interface").unpack(), outcomes, runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).absolute(), Path(folder).resolve())
