"""What both trainers have in common: mock data, rotary angles and the optimizer's constants."""

import numpy as np
from numpy.typing import NDArray

from gate.core.shape import Shape

LEARNING_RATE = 3e-3
ADAM_BETAS = (0.9, 0.95)
ADAM_EPSILON = 1e-8
NORM_EPSILON = 1e-5
WEIGHT_DEVIATION = 0.02
_ROTARY_BASE = 500_000.0


def mock_batch(shape: Shape, step: int, samples: int) -> NDArray[np.int64]:
    """Return a step's rows of `sequence + 1` tokens. Zipf's law gives something to learn."""
    return np.random.default_rng(step).zipf(1.3, (samples, shape.sequence + 1)) % shape.vocabulary


def rotary_angles(shape: Shape) -> NDArray[np.float32]:
    """Return the angle of each position, for each pair of a head's channels."""
    frequencies = _ROTARY_BASE ** (-np.arange(0, shape.head_size, 2) / shape.head_size)
    return np.outer(np.arange(shape.sequence), frequencies).astype(np.float32)
