"""A suite's expectations file."""

from gate.config.schema import conform
from gate.config.workload import Workload
from gate.config.yamlfile import read_yaml
from gate.model.errors import InputError
from gate.model.storage import decode
from gate.model.suite import Expectation


def load_expectations(workload: Workload, architecture: str) -> tuple[Expectation, ...]:
    """Those for the architecture, then those for `all`. The first that matches a test counts."""
    if workload.expectations:
        file = workload.beside("expectations", workload.expectations)
    else:
        suite_file = workload.document.place(("command",))[0]
        file = suite_file.with_suffix(".expectations.yaml")
        if not file.exists():
            return ()
    document = read_yaml(file)
    conform(document, "expectations")
    if document.findings:
        raise InputError(*document.findings)
    entries = [entry for key in (architecture, "all") for entry in document.data.get(key) or ()]
    return tuple(decode(Expectation, {"pattern": entry["test"], **entry}) for entry in entries)
