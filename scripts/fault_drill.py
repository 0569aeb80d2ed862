"""Injects faults into the real local Slurm, through the real `gate` command, and checks each.

    python scripts/fault_drill.py [NAME ...] [--quick] [--jobs 3] [--markdown] [--keep FOLDER]

Each fault gets a GATE_HOME and a cluster of its own. They are defined in tests/support/faults/.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.faults.fault import STATUSES, rehearse
from tests.support.faults.table import FAULTS, markdown


def drilled(fault, root):
    began, outcome, why = time.monotonic(), "ok", ""
    try:
        rehearse(fault, Path(tempfile.mkdtemp(prefix=f"{fault.name}-", dir=root)))
    except pytest.skip.Exception as error:
        outcome, why = "skipped", f"    {error}\n"
    except (AssertionError, OSError, ValueError, subprocess.SubprocessError):
        outcome, why = "WRONG", traceback.format_exc(limit=-2)
    expected = f"{fault.verdict:13}{STATUSES[fault.verdict]}  {fault.kind or '-':15}"
    line = f"{outcome:8}{fault.name:31}{expected}{time.monotonic() - began:4.0f} s"
    print(f"{line}\n{why}", end="", file=sys.stderr)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these faults")
    parser.add_argument("--quick", action="store_true", help="only those that the tests run")
    parser.add_argument("--jobs", type=int, default=3, help="faults at a time")
    parser.add_argument(
        "--markdown", action="store_true", help="print the table of those that held"
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs' files there")
    options = parser.parse_args()
    # A shell starts a background job with Ctrl-C ignored, which `gate` would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    names = [fault.name for fault in FAULTS]
    if unknown := set(options.names) - set(names):
        parser.error(f"no fault {', '.join(sorted(unknown))}; there are: {', '.join(names)}")
    chosen = [f for f in FAULTS if f.name in (options.names or names) and f.quick >= options.quick]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        root = (options.keep or Path(scratch)).absolute()
        root.mkdir(parents=True, exist_ok=True)
        outcomes = dict(zip(chosen, pool.map(lambda f: drilled(f, root), chosen), strict=True))
    held = [fault for fault in chosen if outcomes[fault] == "ok"]
    if options.markdown:
        print(markdown(held))
    print(f"{len(held)} of {len(chosen)} faults had the right outcome.", file=sys.stderr)
    return "WRONG" in outcomes.values()


if __name__ == "__main__":
    sys.exit(main())
