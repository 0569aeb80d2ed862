"""Containers on a compute node: `staging` gets a build ready, and `runs` starts it."""
