"""Takes the CSV that a model of MAD leaves in its working folder, or above it, to the outputs."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gate.core.own_metrics import MADENGINE
from gate.core.plan import LaunchSettings
from gate.job.command import RUN_DIRECTORY
from gate.verdict.own_figures import result_files


@contextmanager
def collecting_results(launcher: LaunchSettings, work: Path) -> Iterator[None]:
    """Copy those that the block writes to `work/output`. An older one is no result."""
    names = result_files(launcher) if launcher.log_format == MADENGINE else []

    def find() -> dict[Path, tuple[Path, int]]:
        """Return each file by its name. As in madengine, the one in the working folder wins."""
        return {
            file.relative_to(folder): (file, file.stat().st_mtime_ns)
            for folder in (work, work / RUN_DIRECTORY)
            for name in names
            for file in folder.glob(name)
            if file.is_file() and (file, file.stat().st_mtime_ns) not in before
        }

    before: list[tuple[Path, int]] = []
    if any(metric.file for metric in launcher.metrics):
        for file, _ in find().values():
            file.unlink()  # or a script would append to it
    before += find().values()
    yield
    for name, (file, _) in find().items():
        (work / "output" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, work / "output" / name)
