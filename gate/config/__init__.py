"""Workload files and `gate.yaml`, read as people write them."""
