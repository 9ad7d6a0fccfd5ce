"""NumPy, except that new arrays of floats are tensors, and that lists of tensors go wherever arrays do."""

from typing import Any

import numpy

from ..eager.creation import (  # noqa: F401
    array,
    asarray,
    c_,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    identity,
    ones,
    ones_like,
    r_,
    zeros,
    zeros_like,
)
from ..eager.functions import twin_of
from ..eager.swapped import forward_other_modules
from . import linalg  # noqa: F401

forward_other_modules()
asanyarray = asarray
__all__ = [name for name in numpy.__all__ if not name.startswith("__")]


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    found = globals()[name] = twin_of(getattr(numpy, name), __name__, name)
    return found
