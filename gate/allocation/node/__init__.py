"""The agent: one process for each task of an `srun` step, which carries out one order."""
