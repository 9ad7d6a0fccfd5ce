"""`formula`: a derivative as a textbook would print it.

`program` copies the graph. `forward`, `rules` and `derivation` run it both ways, in the index notation of `polynomial`
and `algebra`. `simplify` shortens what comes out, and `layout` writes that in NumPy's notation again.
"""

from .request import derive, formula
from .result import Formula

__all__ = ["Formula", "derive", "formula"]
