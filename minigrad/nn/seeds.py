"""Where randomness comes from."""

import numpy as np

type Seed = int | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """With no seed, one is drawn from NumPy's global stream, so `np.random.seed` makes a program repeatable."""
    return np.random.default_rng(np.random.randint(2**32, dtype=np.int64) if seed is None else seed)
