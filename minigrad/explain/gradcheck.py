"""`gradcheck`: autograd, finite differences and a hand-written gradient, side by side."""

import html
import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..diagnostics import caller_variables
from ..node import ancestors, recording
from ..ops.base import Function, Value, as_array
from ..tensor import Tensor, parameter
from ..transforms import gradients
from ..trees import flatten, paths
from .differences import DIRECTIONS, EPSILON, Slopes, measure
from .formula import derive
from .mistakes import Truth, diagnose, without_epsilons

TOLERANCE = 1e-6
_ROWS = 4


@dataclass
class Check:
    """The outcome for one array. A gradient that was not given or could not be found is None."""

    name: str
    autograd: Any
    numeric: Any
    analytic: Any
    ok: bool
    verdict: str
    table: list[list[str]]
    formula: str = ""


class Report:
    """True when all the gradients agree. `str()` explains, and `checks` holds the numbers."""

    def __init__(self, checks: list[Check], remark: str) -> None:
        self.checks, self._remark = checks, remark

    def __bool__(self) -> bool:
        return all(check.ok for check in self.checks)

    def __str__(self) -> str:
        failed = [check for check in self.checks if not check.ok]
        headline = "; ".join(f"{check.name}: {check.verdict}" for check in failed[:3])
        lines = [f"gradcheck failed. {headline}" if failed else "gradcheck passed", *filter(None, [self._remark])]
        for check in self.checks:
            widths = [max(map(len, column)) for column in zip(*check.table)]
            lines += ["", f"{check.name}: {'ok' if check.ok else 'FAILED'}, {check.verdict}"]
            lines += ["  " + "   ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in check.table]
            lines += ["  " + line for line in check.formula.splitlines()]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [f"<p><b>gradcheck {'passed' if self else 'failed'}</b> {html.escape(self._remark)}</p>"]
        for check in self.checks:
            rows = [
                "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
                for i, row in enumerate(check.table)
                for tag in ["td" if i else "th"]
            ]
            parts.append(
                f"<p>{'✓' if check.ok else '✗'} <b>{html.escape(check.name)}</b>: {html.escape(check.verdict)}</p>"
            )
            parts.append(f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table><pre>{html.escape(check.formula)}</pre>")
        return "".join(parts)


def _plain(x: Value) -> Value:
    x = as_array(x)
    return x.numpy() if isinstance(x, Tensor) else x


def _kinds(arg: Value) -> set[str]:
    try:
        return {as_array(x).dtype.kind for x in flatten(arg, True)[0]} or {"other"}
    except (TypeError, ValueError):
        return {"other"}


def _default_argnums(args: Sequence[Value]) -> list[int]:
    """The parameters if there are any; else the first argument and those that hold floats, or all the numbers."""
    numeric = [i for i, arg in enumerate(args) if _kinds(arg) <= {"f", "i", "u"}]
    wanted = [i for i in numeric if any(isinstance(x, Tensor) and x.requires_grad for x in flatten(args[i], True)[0])]
    real = [i for i in numeric if "f" in _kinds(args[i])]
    return wanted or (sorted({*numeric[:1], *real}) if real else numeric)


def _per_argument(given: Value, args: Sequence[Value], argnums: list[int] | None) -> dict[int, Value]:
    """Pair an analytic gradient, or a sequence of them, with the arguments that they are for."""
    chosen = argnums or _default_argnums(args)
    first = args[chosen[0]]
    is_container = isinstance(first, tuple | list) and flatten(first, True)[0][0] is not first
    several = isinstance(given, tuple | list) and (
        len(flatten(given, True)[0]) > len(flatten(first, True)[0])
        if is_container
        else isinstance(given, tuple) or flatten(given, True)[0][0] is not given or np.ndim(first) == 0
    )
    parts = list(given) if several else [given]
    chosen = chosen if argnums or len(parts) <= len(chosen) else list(range(len(args)))
    if len(parts) > len(chosen) or argnums and len(parts) != len(chosen):
        raise ValueError(f"analytic gave {len(parts)} gradients for {len(chosen)} arguments; set argnums to match")
    return {i: part for i, part in zip(chosen, parts) if part is not None}


def _aligned(arg: Value, given: Value) -> list[Value]:
    """The analytic gradient for each array of an argument. In a dict, the key "dW" serves for "W"."""
    if isinstance(arg, dict):
        missing = [key for key in arg if not isinstance(given, dict) or key not in given and f"d{key}" not in given]
        if missing:
            raise ValueError(f"analytic must be a dict with a gradient for each key; it has none for {missing}")
        return [x for key, value in arg.items() for x in _aligned(value, given.get(key, given.get(f"d{key}")))]
    if isinstance(arg, list | tuple) and flatten(arg, True)[0][0] is not arg:
        if not hasattr(given, "__len__") or len(given) != len(arg):
            raise ValueError(f"analytic must give {len(arg)} gradients for an argument that holds {len(arg)} arrays")
        return [x for value, part in zip(arg, given) for x in _aligned(value, part)]
    return [_plain(given)]


def _in_float64(arg: Value) -> Value:
    if isinstance(arg, Tensor | np.ndarray | np.floating) and arg.dtype.kind == "f":
        return np.array(_plain(arg), float)[()]
    return arg


class _Problem:
    """The function, as one number that depends on a flat list of float64 arrays."""

    def __init__(self, f: Function, args: Sequence[Value], argnums: list[int], summed: bool) -> None:
        self.f, self.argnums, self.summed = f, argnums, summed
        self.args = [_in_float64(arg) for arg in args]
        leaves, self.rebuild = flatten([*(args[i] for i in argnums), ()], True)
        self.arrays = [np.array(_plain(x), float) for x in leaves]
        self.labels = [f"arg{i}" for i in range(len(args))]
        with suppress(TypeError, ValueError):
            declared = [p.name for p in inspect.signature(f).parameters.values() if p.kind < p.VAR_POSITIONAL]
            self.labels[: len(declared)] = declared[: len(args)]
        self.names = [path for i in argnums for path in paths(args[i], self.labels[i], True)]
        self.traced, self.remark = True, ""

    def arguments(self, leaves: list[Value]) -> list[Value]:
        chosen = dict(zip(self.argnums, self.rebuild(leaves)))
        return [chosen.get(i, arg) for i, arg in enumerate(self.args)]

    def loss(self, leaves: list[Value]) -> Value:
        out = as_array(self.f(*self.arguments(leaves)))
        if out.size == 1 or self.summed:
            return out.sum() if out.ndim else out
        return (out * np.random.default_rng(0).uniform(0.5, 1.5, out.shape)).sum()

    def differentiate(self) -> list[Value]:
        self.inputs = [parameter(x) for x in self.arrays]
        try:
            with recording(True):
                self.root = self.loss(list(self.inputs))
            if not isinstance(self.root, Tensor):
                raise TypeError("it returned a plain number")
        except (TypeError, ValueError, AttributeError) as error:
            self.loss([x.copy()[()] for x in self.arrays])  # If it fails on arrays too, that is the error to see.
            self.traced, self.remark = (
                False,
                f"The function cannot be traced ({str(error).split('. ')[0]}), so there is no autograd.",
            )
            return [None] * len(self.arrays)
        return gradients(self.root, self.inputs) if self.root.requires_grad else [np.zeros_like(x) for x in self.arrays]

    def slopes(self, k: int) -> Slopes:
        # Tensors get the stable forms, which plain arrays would not.
        prepare = Tensor if self.traced else lambda x: np.array(x)[()]
        fixed = [prepare(x) for x in self.arrays]
        with recording(False), np.errstate(all="ignore"):
            return measure(lambda x: self.loss([*fixed[:k], prepare(x), *fixed[k + 1 :]]).item(), self.arrays[k])

    def lengths(self) -> set[int]:
        values = [x for x in flatten(self.args, True)[0] if hasattr(x, "shape")]
        values += [node.value for node in ancestors([self.root._node])] if self.traced else []
        return {n for x in values for n in (*x.shape, np.prod(x.shape)) if n > 1}

    def formula(self, k: int, variables: dict[str, Any]) -> str:
        inputs = dict(zip(self.names, self.inputs))
        scope = dict(zip(self.labels, self.args)) | inputs
        scope |= {name: x for name, x in variables.items() if name not in scope and not isinstance(x, Tensor)}
        with suppress(TypeError, RuntimeError):
            found = derive(self.root._node, self.inputs[k]._node, scope)
            return str(found) if str(found).count("\n") < 12 else ""
        return ""


def _within(a: Value, b: Value, slack: Value, tolerance: float = TOLERANCE) -> Value:
    return (abs(a - b) <= tolerance * np.maximum(abs(a), abs(b)) + slack) & np.isfinite(a)


def _table(columns: dict[str, Value], labels: Function, badness: Value) -> list[list[str]]:
    worst = np.argsort(-np.nan_to_num(badness, nan=np.inf), kind="stable")[:_ROWS]
    rows = [
        [labels(i), *(f"{column[i] + 0:.7g}" for column in columns.values())]
        for i in (worst if len(badness) > _ROWS else sorted(worst))
    ]
    return [["worst" if len(badness) > _ROWS else "", *columns], *rows]


def _check(problem: _Problem, k: int, auto: Value, given: Value, variables: dict[str, Any]) -> Check:
    x, slopes = problem.arrays[k], problem.slopes(k)
    tolerance = (
        TOLERANCE if given is None or given.dtype.kind != "f" else max(TOLERANCE, 1000 * np.finfo(given.dtype).eps)
    )
    floor = 64 * EPSILON / max(np.abs(x).max(initial=0), 1)

    def fits_slopes(projected: Value, tolerance: float = TOLERANCE) -> bool:
        slack = 2 * slopes.errors + floor + tolerance * 1e-3 * np.abs(np.nan_to_num(slopes.values)).max(initial=0)
        return bool(np.all(_within(projected, slopes.values, slack, tolerance)))

    trusted = auto is not None and fits_slopes(slopes.project(auto))
    if trusted:
        slack = floor + tolerance * (1e-3 if tolerance == TOLERANCE else 0.1) * np.abs(auto).max(initial=0)
        slack += 2 * slopes.errors * slopes.kinks if slopes.directions is None else 0
        truth = Truth(
            x,
            auto.ravel(),
            np.ravel,
            lambda v: bool(_within(v, auto.ravel(), slack, tolerance).all()),
            problem.lengths(),
        )
    else:
        truth = Truth(x, slopes.values, slopes.project, lambda v: fits_slopes(v, tolerance), problem.lengths())

    sources = {"autograd": auto, "analytic": given}
    sources = {name: g for name, g in sources.items() if g is not None and g.shape == x.shape}
    if slopes.directions is None:
        columns = {name: g.ravel() for name, g in sources.items()} | {"finite differences": slopes.values}
    else:
        columns = {name: slopes.project(g) for name, g in sources.items()} | {"finite differences": slopes.values}
    badness = np.ptp(list(columns.values()), axis=0)

    def label(i: int) -> str:
        return (
            f"direction {i + 1}"
            if slopes.directions is not None
            else f"[{', '.join(map(str, np.unravel_index(i, x.shape)))}]" * bool(x.ndim)
        )

    numeric = slopes.values.reshape(x.shape) if slopes.directions is None else slopes.values
    check = Check(problem.names[k], auto, numeric, given, False, "", _table(columns, label, badness))
    if not np.isfinite(slopes.values).all():
        check.verdict = "the function is not finite at or around this point"
    elif auto is not None and not trusted:
        fault = diagnose(auto, truth) or "it is wrong"
        check.verdict = f"autograd disagrees with finite differences: {fault}. "
        check.verdict += "Look for a primitive's rule, a detach() or a random draw"
    elif given is not None and not truth.matches(given):
        check.verdict = diagnose(given.astype(float), truth) or ""
        bare = (
            without_epsilons(problem.root._node, problem.inputs[k]._node)
            if trusted and given.shape == x.shape
            else None
        )
        if bare and bare[1] is not None and np.allclose(given, bare[1], tolerance, tolerance * np.abs(given).max()):
            check.verdict = (
                f"they differ because of the epsilon ({bare[0]:g}) in the logarithm, which is not needed here"
            )
        if not check.verdict:
            check.verdict, check.formula = (
                "the analytic gradient is wrong",
                problem.formula(k, variables) if trusted else "",
            )
    else:
        check.ok, check.verdict = True, " and ".join(sources) + (" agree" if len(sources) > 1 else " agrees")
        if slopes.kinks.any():
            check.verdict = (
                check.verdict if len(sources) > 1 else f"{[*sources][0]} lies between the slopes on either side"
            ) + "; finite differences are unreliable here, at a kink"
        else:
            check.verdict += " with finite differences" + f" along {DIRECTIONS} random directions" * (
                slopes.directions is not None
            )
    return check


def gradcheck(f: Function, *args: Value, analytic: Any = None, argnums: int | Sequence[int] | None = None) -> Report:
    """Compare the gradients of `f(*args)` from autograd, from finite differences and from `analytic`.

    `analytic` is a function of the same arguments, or its result: one gradient, or a tuple of them. The report is
    true when all agree, and otherwise names the mistake. All of it is computed in float64.
    """
    if not callable(f) or not _default_argnums(args):
        raise TypeError("gradcheck takes a function and the numbers to call it on: mg.gradcheck(loss, w, b)")
    variables = caller_variables()
    positions = None if argnums is None else [range(len(args))[i] for i in np.atleast_1d(argnums)]
    if callable(analytic):
        everything = _Problem(f, args, positions or _default_argnums(args), True)
        analytic = analytic(*everything.arguments([x[()] for x in everything.arrays]))
        if analytic is None:
            raise TypeError("the analytic function returned None; it must return the gradient")
    given = {} if analytic is None else _per_argument(analytic, args, positions)
    problem = _Problem(f, args, list(given) or positions or _default_argnums(args), summed=bool(given))
    by_hand = [g for i, part in given.items() for g in _aligned(args[i], part)] or [None] * len(problem.arrays)
    autograd = problem.differentiate()
    if not problem.traced and not given:
        raise TypeError(f"{problem.remark} Pass analytic= to check a gradient against finite differences alone")
    with np.errstate(all="ignore"):
        return Report(
            [_check(problem, k, *pair, variables) for k, pair in enumerate(zip(autograd, by_hand))], problem.remark
        )
