"""Reads the sbatch options of a site or a user, and lays them over a job's request.

An option that the gate has a field for, such as `--partition`, replaces that field. One that would
break a promise of the gate's is refused. Any other goes into the script as it is, a SPANK plugin's
too.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gate.core.durations import parse_duration, slurm_time
from gate.core.errors import InputError, input_error
from gate.core.plan import JobRequest
from gate.slurm.types import expand_hostlist

Options = dict[str, str | None]  # by long name; a flag has no value

_RULE = "sbatch-option"
_SHORT = dict(
    pair.split("=")
    for pair in (
        *("A=account", "a=array", "B=extra-node-info", "b=begin", "C=constraint", "D=chdir"),
        *("c=cpus-per-task", "d=dependency", "e=error", "F=nodefile", "G=gpus", "i=input"),
        *("J=job-name", "L=licenses", "M=clusters", "m=distribution", "N=nodes", "n=ntasks"),
        *("o=output", "p=partition", "q=qos", "S=core-spec", "t=time", "w=nodelist", "x=exclude"),
        *("H=hold", "h=help", "k=no-kill", "O=overcommit", "Q=quiet", "s=oversubscribe"),
        *("V=version", "v=verbose", "W=wait"),
    )
)
_SHORT_FLAGS = "HhkOQsVvW"

# Each group of refused options, with the reason and what to do instead.
_SHARING = "another job on the same nodes would disturb what is measured"
_REFUSALS = {
    "requeue": (
        "a requeued job overwrites its logs and changes nodes unseen",
        "leave it out: the gate submits again by itself, up to `max_attempts` times",
    ),
    "array": (
        "a run is one job, with both builds on the same nodes",
        "start one run for each candidate",
    ),
    "nodes": ("a workload's layout depends on its scale", "use the gate's own --nodes"),
    "nodefile": ("the run must record which nodes were named", "use --nodelist FILE"),
    "oversubscribe": (_SHARING, "leave it out"),
    "no-kill": ("a failed node must end the job, so that the gate can replace it", "leave it out"),
    "signal": ("the signal would end the run, which stops in time by itself", "leave it out"),
    "job-name": ("the gate finds its job by its name", "use --comment to mark the job"),
    "output error chdir": ("the job works and logs in the run's folder", "see `gate logs`"),
    "export export-file get-user-env": (
        "the job gets a named list of variables, so that no token leaks into it",
        "name them in the cluster's `pass_env`",
    ),
    "clusters cluster": (
        "the gate would look for the job on the wrong cluster",
        "give that cluster an entry of its own, with `slurm_conf`",
    ),
    "gpus-per-task gpus-per-socket ntasks-per-gpu ntasks-per-tres tres-per-task": (
        "one task on each node needs all of that node's GPUs",
        "use --gpus-per-node or --gres",
    ),
    "wrap container container-id uid gid": (
        "the job must run the gate's own script, on the host and as you",
        "leave it out",
    ),
    "wait": ("the gate follows the job itself", "leave it out; --detach returns at once"),
    "test-only help usage version quiet": (
        "sbatch would print no job's id",
        "leave it out; `gate plan` shows what would be submitted",
    ),
}
_REFUSED = {name: why for names, why in _REFUSALS.items() for name in names.split()}
_FIELDS = ("partition", "account", "qos", "constraint", "reservation", "nodelist", "exclude")
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")  # sbatch takes only one of these
GPUS = ("gpus", "gpus-per-node")
_NEED_A_VALUE = (*_FIELDS, *MEMORY, *GPUS, "gres", "time", "time-min")
_KNOWN = (*_REFUSED, *_NEED_A_VALUE, "exclusive", "no-requeue", "ntasks")
_HOSTLIST = re.compile(r"(?:[\w.,\s-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])*", re.ASCII)

# The variables whose option is not just their name in lower case.
_OPTION_OF_VARIABLE = {
    "TIMELIMIT": "time",
    "MEM_PER_NODE": "mem",
    "ARRAY_INX": "array",
    "CPU_FREQ_REQ": "cpu-freq",
    "BURST_BUFFER": "bb",
    "REQ_SWITCH": "switches",
    "WAIT4SWITCH": "switches",
    "SEGMENT_SIZE": "segment",
}


def parse_options(texts: Sequence[str]) -> Options:
    """Read options in any of sbatch's spellings: `--qos=a`, `--qos a`, `-q a` or `-qa`.

    Of two that contradict each other, the later one stands. A refused one raises InputError.
    """
    found: list[list[str]] = []  # each option's name, and then the words of its value
    for text in texts:
        for place, word in enumerate(_split_words(text)):
            if re.match(r"--?[A-Za-z]", word):
                found += _read_names(word)
            elif found and (place or len(found[-1]) == 1):
                found[-1].append(word)
            else:
                raise input_error(_RULE, f"`{word}` is no option of sbatch", f"write --{word}")
    options: Options = {}
    for name, *words in found:
        _check_option(name, value := " ".join(words) if words else None)
        if name in ("exclude", "gres") and value and options.get(name):
            value = f"{options[name]},{value}"
        _set_option(options, name, value)
    return options


def _split_words(text: str) -> list[str]:
    text = text.strip().removeprefix("#SBATCH")
    if re.fullmatch(r"--(comment|extra)=[^'\"].*", text):
        return [text]  # free text, whose quotes the shell has taken
    text = re.sub(r"""\s+#[^'"]*$""", "", text)
    try:
        return shlex.split(text)
    except ValueError:  # an apostrophe in a value
        return text.split()


def _read_names(word: str) -> list[list[str]]:
    if word.startswith("--"):
        return [word[2:].split("=", 1)]
    letter, rest = word[1], word[2:]
    if letter not in _SHORT or word[1:].partition("=")[0] in _KNOWN:
        raise input_error(_RULE, f"`{word}` is no option of sbatch", "a long name takes two dashes")
    if rest and letter in _SHORT_FLAGS:
        return [[_SHORT[letter]], *_read_names(f"-{rest}")]
    return [[_SHORT[letter], rest] if rest else [_SHORT[letter]]]


def _check_option(name: str, value: str | None) -> None:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise input_error(_RULE, f"`--{name}` is no option of sbatch", "write it as --name=value")
    # sbatch takes the start of a name for the whole.
    meant = [name] if name in _KNOWN else [known for known in _KNOWN if known.startswith(name)]
    if len(meant) == 1 and meant[0] in _REFUSED:
        reason, fix = _REFUSED[meant[0]]
        raise input_error(_RULE, f"sbatch's --{meant[0]} is refused: {reason}", fix)
    if meant and meant != [name]:
        choices = " or ".join(f"--{known}" for known in meant)
        raise input_error(_RULE, f"--{name} may be short for {choices}", "write it in full")
    if name == "exclusive" and value not in (None, "topo"):
        cause = f"sbatch's --exclusive={value} is refused: {_SHARING}"
        raise input_error(_RULE, cause, "leave it out: the job is exclusive already")
    if name in _NEED_A_VALUE and value is None:
        raise input_error(_RULE, f"--{name} has no value", f"write --{name}=VALUE")


def _set_option(options: Options, name: str, value: str | None) -> None:
    for rival in next((group for group in (MEMORY, GPUS) if name in group), ()):
        options.pop(rival, None)
    options[name] = value


def own_options(request: JobRequest) -> Options:
    """Return the request's options for which the gate has no field."""
    parts = (option.removeprefix("--").partition("=") for option in request.options)
    return {name: value if equals else None for name, equals, value in parts}


def apply_options(request: JobRequest, options: Options) -> JobRequest:
    """Return the request with these options over it. An empty value takes a setting away."""
    given = {name: value or "" for name, value in options.items()}
    own = own_options(request)
    for name, value in options.items():
        if name not in (*_FIELDS, "time", "time-min", "no-requeue"):
            _set_option(own, name, value)
    if given.get("ntasks", "").isdigit() and int(given["ntasks"]) < request.nodes:
        cause = f"--ntasks={given['ntasks']} would leave some of the {request.nodes} nodes out"
        raise input_error(_RULE, cause, "use --ntasks-per-node")
    partitions = given.get("partition", ",".join(request.partitions))
    request = replace(
        request,
        partitions=tuple(filter(None, partitions.split(","))),
        account=given.get("account", request.account) or None,
        qos=given.get("qos", request.qos) or None,
        constraint=given.get("constraint", request.constraint) or None,
        reservation=given.get("reservation", request.reservation) or None,
        options=tuple(
            f"--{name}" if value is None else f"--{name}={value}"
            for name, value in own.items()
            if value != "" or name in MEMORY  # with no memory option, the script has its own
        ),
    )
    return _apply_times(_apply_nodes(request, given), given)


def _apply_nodes(request: JobRequest, given: Mapping[str, str]) -> JobRequest:
    """Set the nodes to use and to leave out. A named node is used, though the site excludes it."""
    named, left_out = (_read_hosts(name, given.get(name, "")) for name in ("nodelist", "exclude"))
    if both := [node for node in named if node in left_out]:
        raise input_error(_RULE, f"{both[0]} is both named and excluded", "take it out of one list")
    earlier = () if given.get("exclude") == "" else request.exclude
    if named:
        earlier = tuple(n for hosts in earlier for n in expand_hostlist(hosts) if n not in named)
    kept = tuple(node for node in request.nodelist if node not in left_out)
    return replace(
        request,
        nodelist=named if "nodelist" in given else kept,
        exclude=tuple(dict.fromkeys((*earlier, *left_out))),
    )


def _read_hosts(option: str, text: str) -> tuple[str, ...]:
    """Return the names in a host list. As for sbatch, one with a slash is a file that holds it."""
    try:
        hosts = Path(text).expanduser().read_text("utf-8-sig") if "/" in text else text
    except (OSError, ValueError) as error:
        raise input_error(_RULE, f"--{option} names a file that cannot be read: {error}") from error
    hosts = re.sub(r"#.*", "", hosts)
    backwards = any(int(a) > int(b) for a, b in re.findall(r"[\[,](\d+)-(\d+)(?=[,\]])", hosts))
    names = () if backwards or not _HOSTLIST.fullmatch(hosts) else expand_hostlist(hosts)
    if text and not names:
        cause = f"--{option} {text} is no list of nodes"
        raise input_error(_RULE, cause, "write it like node[01-04],node09")
    return tuple(dict.fromkeys(names))


def _apply_times(request: JobRequest, given: Mapping[str, str]) -> JobRequest:
    times = {"time": request.time_limit, "time-min": request.time_min or ""} | dict(given)
    limit = _read_time("time", times["time"])
    least = times["time-min"] and slurm_time(min(_read_time("time-min", times["time-min"]), limit))
    return replace(request, time_limit=slurm_time(limit), time_min=least or None)


def _read_time(option: str, text: str) -> float:
    try:
        return parse_duration(text) or parse_duration("UNLIMITED")  # Slurm reads 0 so
    except ValueError as error:
        raise input_error(_RULE, f"--{option}: {error}", "write it like 04:00:00") from error


def find_dropped_variables(request: JobRequest, environ: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each `SBATCH_*` variable, unless the request says the same already."""
    fields = (",".join(request.partitions), request.account, request.qos, request.constraint)
    asked = dict(zip(_FIELDS, (*fields, request.reservation), strict=False)) | own_options(request)
    for variable, value in sorted(environ.items()):
        stem = variable.removeprefix("SBATCH_")
        name = _OPTION_OF_VARIABLE.get(stem, stem.lower().replace("_", "-"))
        if stem == variable or asked.get(name) == value or name in ("exclusive", "no-requeue"):
            continue
        option = shlex.quote(f"--{name}={value}" if value else f"--{name}")
        try:
            parse_options([option])
        except InputError as error:
            advice = error.findings[0].cause
        else:
            here = option if name == "reservation" else f"--sbatch-option={option}"
            advice = f"give {here}, or add {option} to the cluster's `sbatch_options`"
        yield f"{variable} is set, and the gate ignores it: {advice}"
