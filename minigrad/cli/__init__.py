"""The `minigrad` command, and the reader of its mathematics."""

from .command import main

__all__ = ["main"]
