"""Every op with its derivative, in plain NumPy. Importing a family registers it in `core.op.NUMPY`."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    copies,
    discrete,
    elementary,
    indexing,
    joining,
    linalg,
    logarithms,
    missing,
    products,
    quantiles,
    reductions,
    selection,
    shapes,
    signals,
    special,
    statistics,
)
