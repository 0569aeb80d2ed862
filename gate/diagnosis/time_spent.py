"""To be written."""

from gate.diagnosis.base import Collector

COLLECTOR = Collector(name="trace")
