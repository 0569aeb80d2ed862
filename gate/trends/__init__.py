"""On the submit host: the history of runs, its alerts, and the pinned baselines."""
