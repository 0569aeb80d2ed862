"""Asks the gate a question, and compares its answer with the one that a release gave."""

import csv
import io
import json

import gate

# Sentences may be worded better. `cause` is one in a finding, and a record elsewhere.
PROSE = {"summary", "message", "detail", "sentence", "fix", "cause", "job_script"}
LISTS_OF_PROSE = {"warnings", "notes"}


def ask(copy, question):
    """The exit status, and the data in the output."""
    done = copy.call(*question.split())
    if "--json" in question:
        return {"status": done.status, "json": done.json}
    if "--csv" in question:
        return {"status": done.status, "rows": list(csv.DictReader(io.StringIO(done.stdout)))}
    if question.startswith("logs"):
        return {"status": done.status, "lines": done.stdout.splitlines()}
    return {"status": done.status}


def ask_python(copy):
    frame = gate.history(home=copy.home)
    launch = [90.0, 50.0, 44.0] + [43.1] * 9
    compared = {
        f"{pairs} pairs, times {factor}": gate.compare(
            [launch] * pairs, [[factor * step for step in launch]] * pairs, 0.03, 0.008
        )
        for pairs, factor in ((1, 1), (3, 1), (3, 1.2), (3, 0.8))
    }
    fields = ("verdict", "ratio", "interval", "sentence", "more_pairs")
    answers = {
        "history": json.loads(frame.to_json(orient="records", date_format="iso")),
        "column_kinds": {name: column.dtype.kind for name, column in frame.items()},
        "compare": {
            case: {field: getattr(result, field) for field in fields}
            for case, result in compared.items()
        },
    }
    return json.loads(json.dumps(answers))


def find_differences(old, new, changing=(), place=""):
    """Yields what `new` lacks of `old`, or has otherwise. New keys are no difference.

    `changing` names further keys whose values need only keep their type.
    """
    key = place.rpartition(".")[2]
    if key in changing or (key in PROSE and isinstance(old, str)):
        if type(new) is not type(old) or (old and not new and isinstance(old, str)):
            yield f"{place}: was {old!r}, is {new!r}"
    elif isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new:
                yield from find_differences(value, new[name], changing, f"{place}.{name}")
            else:
                yield f"{place}.{name}: is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(() if key in LISTS_OF_PROSE else zip(old, new, strict=True)):
            yield from find_differences(*pair, changing, f"{place}[{at}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{place}: was {old!r}, is {new!r}"
