"""Bytes to steps, points and the failure that ended a launch."""
