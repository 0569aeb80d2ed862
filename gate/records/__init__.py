"""What lies under GATE_HOME, and the accepted baselines."""
