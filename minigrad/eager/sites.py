"""Where a node was typed: the instruction of the nearest code outside minigrad and NumPy."""

import dis
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from types import CodeType, FrameType
lazy import sysconfig

import numpy as np

from ..core.node import Node

type Site = tuple[CodeType, int]  # A code object, and the offset of an instruction in it.

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RULES = os.path.join(os.path.dirname(__file__), "rules.py")
_LIBRARIES = (PACKAGE, os.path.dirname(np.__file__) + os.sep)


# The files that have been met so far.
users_files: set[str] = set()
_our_files: set[str] = set()


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_LIBRARIES)


@cache
def _installed() -> tuple[str, ...]:
    return tuple(sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib"))


def is_users(code: CodeType) -> bool:
    return not is_ours(code) and not code.co_filename.startswith((*_installed(), "<frozen"))


def callers_site(frame: FrameType | None) -> Site | None:
    """The nearest site from this frame outward. A node that a backward pass records was typed nowhere."""
    while frame is not None:
        filename = frame.f_code.co_filename
        if filename in _our_files:
            frame = frame.f_back
        elif filename == _RULES:
            return None
        elif filename not in users_files:
            (_our_files if is_ours(frame.f_code) else users_files).add(filename)
        else:
            return frame.f_code, frame.f_lasti
    return None


def callers_frame() -> FrameType:
    """The nearest frame that is not ours."""
    return next((frame for frame in frames() if not is_ours(frame.f_code)), sys._getframe())


def frames() -> Iterator[FrameType]:
    """The frames of the stack, from the caller's outward."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_inside_an_op() -> bool:
    return any(frame.f_code.co_filename.startswith(PACKAGE + "ops" + os.sep) for frame in frames())


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line."""
    level = 1
    for frame in frames():
        if not is_ours(frame.f_code):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)


def positions_in(code: CodeType) -> list[tuple[int | None, ...]]:
    return _positions(code, code.co_filename)


@lru_cache(64)
def _positions(code: CodeType, filename: str) -> list[tuple[int | None, ...]]:
    """Two files may have code that compares equal."""
    return list(code.co_positions())


def settle_sites(nodes: Iterable[Node]) -> None:
    """Once Python has specialised an instruction, it reports a later offset in the same expression. Undo that."""
    for node in nodes:
        if node.site is not None:
            code, at = node.site[0], node.site[1] // 2
            positions = positions_in(code)
            while at and positions[at - 1] == positions[at] and positions[at][2] is not None:
                at -= 1
            node.site = code, 2 * at


def instructions_up_to(site: Site) -> list[dis.Instruction]:
    code, offset = site
    return [instruction for instruction in dis.get_instructions(code) if instruction.offset <= offset]


def line_of(site: Site) -> int | None:
    code, offset = site
    return next(line for start, end, line in code.co_lines() if start <= offset < end)


def location(site: Site) -> str:
    """The file and line, as in "model.py, line 14"."""
    return f"{os.path.basename(site[0].co_filename)}, line {line_of(site)}"
