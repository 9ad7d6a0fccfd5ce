"""`numpy.linalg`, with lists of tensors wherever it takes arrays."""

from typing import Any

import numpy

from ..eager.functions import twin_of

__all__ = numpy.linalg.__all__


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    found = globals()[name] = twin_of(getattr(numpy.linalg, name), __name__, name)
    return found
