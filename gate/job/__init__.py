"""In the job: the batch script's loop, and the agent on each node. Start at `loop`."""
