import math

from gate.cpu import log
from gate.cpu.settings import MaxText, Megatron

SETTINGS = Megatron(seq_length=50, global_batch_size=8)  # 100 tokens a step on each of 4 ranks


def line_after(*seconds, loss=5.0):
    done = [log.Iteration(each, loss, 1.0, 1e-3) for each in seconds]
    return log.megatron_iteration(SETTINGS, 4, done)


def test_the_first_iterations_keep_megatrons_wording():
    line = line_after(9.0, 0.5)
    assert "elapsed time per iteration (ms): 500.0 |" in line
    assert "tokens" not in line


def test_the_means_leave_out_the_first_iterations():
    line = line_after(9.0, 9.0, 0.1, 0.2)
    assert "(ms): 200.0/150.0 |" in line
    assert "  | tokens per GPU (tokens/s/GPU): 500.0/750.0 |" in line


def test_a_nan_loss_vanishes_from_the_line():
    line = line_after(1.0, loss=math.nan)
    assert "lm loss" not in line
    assert "number of nan iterations:   1" in line


def test_maxtext_rates_are_per_device():
    settings = MaxText(max_target_length=50, per_device_batch_size=2)
    line = log.maxtext_step(settings, devices=4, step=0, seconds=0.5, loss=1.0)
    assert "Tokens/s/device: 200.000, total_weights: 400," in line
