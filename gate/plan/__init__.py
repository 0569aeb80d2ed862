"""On the submit host: a request becomes a checked, frozen plan. Start at `planner`."""
