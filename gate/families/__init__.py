"""How each kind of workload is launched, and what proves a launch of it."""
