"""Numbers, shapes and long lines, as they stand in a box."""

import re

import numpy as np

from ...core.op import Value
from ...eager.finite import is_finite
from .board import Board

WIDTH = 46  # Characters in one line of a label.


def number(x: float) -> str:
    return Board()(float(x) + 0.0)


def summary(value: Value) -> str:
    """A small array in full, and a larger one by its range."""
    if value.size == 1:
        return number(value.item())
    if value.size <= 4 and value.size in (0, *value.shape):
        return f"[{', '.join(number(float(f'{x:.3g}')) for x in value.ravel().tolist())}]"
    if not is_finite(value):
        return f"{np.count_nonzero(~np.isfinite(value)):,} of {value.size:,} not finite"
    low, high = (number(float(f"{float(x):.3g}")) for x in (value.min(), value.max()))
    return f"all {low}" if low == high else f"{low} … {high}"


def joint_summary(values: list[Value]) -> str:
    return summary(np.concatenate([np.ravel(value) for value in values]))


def shape_text(value: Value) -> str:
    if value.ndim == 1:
        return f"{value.size:,} entries" if value.size > 4 else ""
    return " × ".join(map(str, value.shape))


def _shortened(text: str, most: int = 3 * WIDTH) -> str:
    return text if len(text) <= most else text[: most - 2] + " …"


def wrapped(text: str) -> list[str]:
    """Long text in lines of even length, each break before the least deeply bracketed + or −."""
    text = _shortened(text)
    breaks = [match.start() for match in re.finditer(" [+−] ", text) if 8 < match.start() < len(text) - 8]
    if len(text) <= WIDTH * 2 // 3 or not breaks:
        return [text]
    at = min(breaks, key=lambda i: (text.count("(", 0, i) - text.count(")", 0, i), abs(i - len(text) / 2)))
    return wrapped(text[:at]) + wrapped(text[at + 1 :])


def as_factor(x: float) -> str:
    return f"({number(x)})" if x < 0 else number(x)


def pattern(names: list[str]) -> str:
    """One name for a numbered family: W1 to W9 become W[i]."""
    first, last = (re.sub(r"\[?\d+\]?", "[i]", name, count=1) for name in names)
    return first if first == last else f"{names[0]}, {names[1]}, …"
