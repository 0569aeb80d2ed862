"""Frozen records that every stage shares. Imports nothing else of the gate."""
