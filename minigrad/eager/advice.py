"""The message for a conversion that would cut a gradient: what was attempted, and the way out that works for it."""

import dis
import math
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType

import numpy as np

from ..core.op import NUMPY
from .sites import callers_frame, instructions_up_to

_FOR_THE_VALUE = "For the value alone, use t.numpy() or t.detach().item()"
_CONSTRUCTORS = ("array", "asarray", "asanyarray", "ascontiguousarray", "matrix", "fromiter")
_MATH = {
    "erf": "scipy.special.erf(t)",
    "erfc": "scipy.special.erfc(t)",
    "lgamma": "scipy.special.gammaln(t)",
    "gamma": "scipy.special.gamma(t)",
    "log": "np.log(t), divided by np.log(base) for another base",
    "prod": "mg.prod(...)",
    "fsum": "mg.sum(...)",
    "dist": "np.linalg.norm(mg.tensor(p) - mg.tensor(q))",
}
_LIBRARIES = ("scipy", "pandas", "polars", "sklearn", "statsmodels", "matplotlib")
TWINS = {
    "special": "comb factorial log_softmax logsumexp multigammaln polygamma softmax".split(),
    "linalg": """block_diag cho_factor cho_solve cholesky det eigh eigvalsh expm inv norm solve
        solve_banded solve_continuous_lyapunov solve_discrete_lyapunov solve_sylvester
        solve_triangular sqrtm toeplitz""".split(),
    "stats": """bernoulli beta binom cauchy chi2 dirichlet expon gamma halfcauchy halfnorm invgamma laplace logistic
        lognorm multivariate_normal nbinom norm poisson t uniform weibull_min""".split(),
}


def conversion_error(to_number: bool) -> TypeError:
    """The error for the conversion that the caller's code is running now."""
    attempt, way_out = _diagnose(callers_frame(), to_number)
    return TypeError(f"{attempt} would cut the gradient of a tensor t. To keep it, {way_out}. {_FOR_THE_VALUE}")


def is_shuffling(frame: FrameType) -> bool:
    """Whether a frame is calling one of NumPy's shuffles. They are written in C, and so have no frame of their own."""
    return "shuffle" in frame.f_code.co_names and _calls_shuffle(frame.f_code, frame.f_lasti)


@lru_cache(256)
def _calls_shuffle(code: CodeType, offset: int) -> bool:
    return _callee(instructions_up_to((code, offset))).endswith("shuffle")


def _diagnose(frame: FrameType, to_number: bool) -> tuple[str, str]:
    library, twin = None, None
    while _package(frame) in (*_LIBRARIES, "numpy") and frame.f_back is not None:
        library, twin, frame = _package(frame), _twin_of(frame) or twin, frame.f_back
    instructions = instructions_up_to((frame.f_code, frame.f_lasti))
    last, callee = instructions[-1], _callee(instructions)
    name = callee.rpartition(".")[2]

    if last.opname in ("STORE_SUBSCR", "STORE_SLICE") or name == "fill":
        return "writing into a plain array", "make that array a tensor first, as in A = mg.tensor(np.zeros(n))"
    if last.argrepr == "@" or name == "dot":
        return "this product, which the matrix on its left computes,", "write mg.matmul(X, t)"
    if twin is not None:
        return f"scipy.{twin} works on plain arrays, and", f"use minigrad.scipy.{twin}"
    for prefix, module in (("np", np), ("np.linalg", np.linalg)):
        if library == "scipy" and getattr(module, name, None) in NUMPY:
            return f"{callee} works on plain arrays, and", f"use {prefix}.{name}"
    if library is not None:
        return (
            f"{callee or library} works on plain arrays, and",
            "write it with NumPy's functions, or give it a rule with mg.primitive",
        )
    if name == "float" or name.startswith("float") and hasattr(np, name):
        return f"{callee}(t)", "leave that call out"
    if to_number and (name in _MATH or hasattr(math, name) and hasattr(np, name)):
        call = "(t)" if getattr(getattr(np, name, None), "nin", 1) == 1 else "(x, y)"
        return callee + call, f"write {_MATH.get(name, f'np.{name}{call}')}"
    if last.argrepr.startswith("%"):
        return "formatting with %", "write an f-string, as in f'{t:.4f}'"
    if name in _CONSTRUCTORS:
        return f"{callee}(...)", "write mg.tensor(...) in its place, which takes tensors and nested lists of them"
    if name == "full":
        return f"{callee}(shape, t)", "write t * np.ones(shape)"
    attempt = f"turning it into a {'number' if to_number else 'plain array'}"
    if not callee:
        return attempt, "use NumPy's functions on the tensor, and wrap any list of tensors in mg.tensor(...)"
    if any(getattr(function, "__name__", None) == name for function in NUMPY):
        return (
            f"{attempt} for {callee}",
            "NumPy looks for tensors in only some arguments, so wrap its first list or array in mg.tensor(...)",
        )
    return f"{attempt} for {callee}", "write that with functions that have a gradient, or give it one with mg.primitive"


def _twin_of(frame: FrameType) -> str | None:
    """Such as "stats.norm", if SciPy is running something that `minigrad.scipy` has."""
    path = str(frame.f_globals.get("__name__")).split(".")
    if path[0] != "scipy" or len(path) < 2:
        return None
    owner = frame.f_locals.get("self")
    name = type(owner).__name__.removesuffix("_gen") if path[1] == "stats" else frame.f_code.co_name
    if path[1] == "_lib" and callable(wrapped := frame.f_locals.get("f")):  # One of SciPy's decorators.
        path, name = str(wrapped.__module__).split("."), wrapped.__name__
    return f"{path[1]}.{name}" if name in TWINS.get(path[1], ()) else None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _callee(instructions: list[dis.Instruction]) -> str:
    """The dotted name that the last instruction calls, such as "math.exp". It needs no source file."""
    call = instructions[-1]
    if "CALL" not in call.opname:
        return ""
    # The function is loaded by the instructions that begin where the call does, and end before it.
    start = _start(call)
    loads = [
        instruction
        for instruction in takewhile(lambda i: _start(i) >= start, reversed(instructions))
        if _start(instruction) == start
        and instruction.opname.startswith("LOAD")
        and isinstance(instruction.argval, str)
    ]
    return ".".join(instruction.argval for instruction in reversed(loads))


def _start(instruction: dis.Instruction) -> tuple[int, int]:
    place = instruction.positions or dis.Positions()
    return place.lineno or 0, place.col_offset or 0
