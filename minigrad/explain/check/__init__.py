"""`gradcheck`: autograd, finite differences and a hand-written gradient side by side, and the first wrong line."""

from .gradcheck import gradcheck
from .report import Report

__all__ = ["Report", "gradcheck"]
