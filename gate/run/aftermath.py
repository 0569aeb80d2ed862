"""Makes the best of a run whose job was killed, or whose records are damaged."""

from dataclasses import replace

from gate.core.errors import GateError
from gate.core.files import remove_folder
from gate.core.records import Result
from gate.core.rundir import DamagedRecord, RunFolder
from gate.core.secrets import find_secrets, redact_files
from gate.core.team import share
from gate.diagnosis.explain import explain_run
from gate.slurm.script import LOG_NAME
from gate.verdict.variants import RunState, load_run_state


def clear_secrets(folder: RunFolder, state: RunState, attempt: int) -> None:
    """Blank the secrets in what a job that has ended left unchecked, and share it.

    The job does so after each launch, unless its loop and its agents were all killed first.
    """
    site = state.plan.site
    secrets = find_secrets(site.secrets, site.secret_files)
    redact_files(folder.attempt(attempt) / LOG_NAME, secrets)
    for launch in state.launches:
        if launch.attempt == attempt and not launch.checksums:  # it was never judged
            redact_files(folder.output(launch), secrets)
    for shared in folder.path.glob(f"shared-{state.plan.run}-{attempt}-*"):
        remove_folder(shared)
    share(folder.attempt(attempt) / LOG_NAME)
    # Enough for a teammate to prune. This shell may lack a secret that the files still hold.
    share(folder.attempt(attempt), files=False)


def recover_result(folder: RunFolder, damage: DamagedRecord) -> Result:
    """Return the stored result or else that of the other records, naming the damage.

    It changes no file. It raises `damage` if neither can be had: a verdict from only some of the
    launches could be wrong.
    """
    try:
        try:
            result = folder.result()
        except DamagedRecord:
            result = explain_run(folder, load_run_state(folder))
    except (GateError, OSError):
        raise damage from None
    if result is None:
        raise damage
    return replace(result, warnings=(*result.warnings, str(damage)))
