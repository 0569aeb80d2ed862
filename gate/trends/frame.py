"""`gate.history()`, in a file of its own because it imports pandas."""

import warnings
from pathlib import Path

import pandas as pd

from gate.store.home import Home, gate_home
from gate.trends.export import table_columns, table_rows
from gate.trends.history import load_runs


def history(
    workload: str | None = None, cluster: str | None = None, home: Home | Path | str | None = None
) -> pd.DataFrame:
    """Return a row for each run and variant, oldest first. `home` is GATE_HOME by default."""
    if not isinstance(home, Home):
        home = Home(Path(home).expanduser().absolute()) if home else gate_home()
    unread: list[str] = []
    runs = load_runs(home, workload, cluster, unread)
    for message in unread:
        warnings.warn(message, stacklevel=2)
    columns = table_columns()
    return pd.DataFrame(table_rows(runs), columns=list(columns), dtype=object).astype(columns)
