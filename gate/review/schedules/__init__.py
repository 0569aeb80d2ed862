"""Nightly and weekly runs: running them, and the entries that start them."""
