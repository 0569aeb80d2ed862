"""A container lives on while `on_hang` examines it."""

import time

from gate.job.agent import _beat_during


def test_the_heartbeat_goes_on_while_evidence_is_gathered(tmp_path):
    heartbeat, beats = tmp_path / "heartbeat", set()
    heartbeat.touch()

    def examine():
        deadline = time.monotonic() + 20
        while len(beats - {""}) < 2 and time.monotonic() < deadline:
            beats.add(heartbeat.read_text())
            time.sleep(0.05)

    _beat_during(heartbeat, examine)
    assert len(beats - {""}) == 2
