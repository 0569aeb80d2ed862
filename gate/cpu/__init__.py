"""Scaled-down trainers for the local cluster: a tiny Llama that really trains on the CPU."""
