"""Showing the work: formulas, pictures and the gradient checker."""
