"""On the submit host: what lies under GATE_HOME, and the accepted baselines."""
