"""The state of a random generator, whichever kind it is. The modules `np.random` and `random` count too."""

import random

import numpy as np

from ..core.op import Value

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def random_state(generator: Value) -> Value:
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def set_random_state(generator: Value, state: Value) -> None:
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)
