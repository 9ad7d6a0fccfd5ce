"""`draw`: the computation graph as a picture, a page or a table."""

from .draw import Drawing, draw

__all__ = ["Drawing", "draw"]
