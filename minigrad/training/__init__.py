"""Batches, the training loop, and checkpoints."""

from .checkpoints import load, save
from .data import batches
from .loop import History, fit

__all__ = ["History", "batches", "fit", "load", "save"]
