"""Every op with its derivative, in plain NumPy. Importing a family registers it in `base.NUMPY`."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    discrete,
    elementary,
    indexing,
    joining,
    linalg,
    products,
    reductions,
    selection,
    shapes,
    signals,
    special,
    statistics,
)
