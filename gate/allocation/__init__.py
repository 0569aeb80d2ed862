"""What runs inside the job, on the nodes' own Python: the loop, and an agent on each node."""
