"""`gradcheck`: autograd, finite differences and a hand-written gradient, side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.op import Function, Value
from ..eager.interpreter import node_of
from ..eager.names import caller_variables
from .differences import DIRECTIONS
from .mistakes import Truth, diagnose, without_epsilons
from .problem import Problem, aligned, default_argnums, per_argument
from .report import Check, Report

TOLERANCE = 1e-6
_ROWS = 4


def _tolerance(*dtypes: np.dtype[Any]) -> float:
    coarsest = max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")
    return min(max(TOLERANCE, 1000 * coarsest), 5e-3)


class _Comparison:
    """The gradients for one array of a problem."""

    def __init__(self, problem: Problem, k: int, auto: Value, given: Value) -> None:
        self.problem, self.k, self.auto, self.given = problem, k, auto, given
        self.x, self.slopes = problem.arrays[k], problem.slopes(k)
        self.tolerance = _tolerance(problem.precision, *([] if given is None else [given.dtype]))
        named = {"autograd": auto, "analytic": given}
        self.sources = {name: g for name, g in named.items() if g is not None and g.shape == self.x.shape}
        self.measured = self._truth(self.slopes.values, self.slopes.project, self.slopes.errors)
        self.trusted = auto is not None and self.measured.matches(auto)
        errors = self.slopes.errors if self.slopes.directions is None else 0
        self.truth = self._truth(auto.ravel(), np.ravel, errors) if self.trusted else self.measured

    def _truth(self, values: Value, project: Function, errors: Value) -> Truth:
        # What finite differences cannot tell apart, and the rounding of the largest entry, count as equal.
        largest, rounding = np.abs(np.nan_to_num(values)).max(initial=0), 64 * np.finfo(float).eps
        slack = 2 * errors + self.tolerance * 5e-3 * largest + rounding / max(np.abs(self.x).max(initial=0), 1)

        def accepts(other: Value) -> bool:
            close = abs(other - values) <= self.tolerance * np.maximum(abs(other), abs(values)) + slack
            return bool(np.all(close & np.isfinite(other)))

        return Truth(self.x, values, project, accepts, self.problem.lengths())

    def table(self) -> list[list[str]]:
        columns = {name: self.slopes.project(g) for name, g in self.sources.items()}
        columns["finite differences"] = self.slopes.values
        worst = np.argsort(-np.nan_to_num(np.ptp(list(columns.values()), axis=0), nan=np.inf), kind="stable")
        rows = [["worst" * (len(worst) > _ROWS), *columns]]
        for i in worst[:_ROWS] if len(worst) > _ROWS else sorted(worst):
            if self.slopes.directions is not None:
                label = f"direction {i + 1}"
            else:
                label = str(list(map(int, np.unravel_index(i, self.x.shape)))) if self.x.ndim else ""
            rows.append([label, *(f"{column[i] + 0:.7g}" for column in columns.values())])
        return rows

    def fault(self) -> str | None:
        """What is wrong; an empty string if something is, but not one of the usual things; or None."""
        if not np.isfinite(self.slopes.values).all():
            return "the function is not finite at or around this point"
        if self.problem.is_unreached and not self.slopes.values.any():
            return "the function does not use this argument; it may be reading a variable from outside instead"
        if self.auto is not None and not self.trusted:
            cause = diagnose(self.auto, self.measured) or "it is wrong"
            advice = "Look for a primitive's rule, a detach() or a random draw"
            return f"autograd disagrees with finite differences: {cause}. {advice}"
        if self.given is None or self.truth.matches(self.given):
            return None
        if self.trusted and self.given.shape == self.x.shape:
            epsilon, bare = without_epsilons(node_of(self.problem.root), self.problem.input_nodes[self.k])
            if bare is not None and self._truth(bare.ravel(), np.ravel, 0).matches(self.given):
                return f"they differ because of the epsilon ({epsilon:g}) in the logarithm, which is not needed here"
        return diagnose(self.given.astype(float), self.truth) or ""

    def agreement(self) -> str:
        who = " and ".join(self.sources)
        if self.slopes.kinks.any():
            same = len(self.sources) > 1 and np.allclose(self.auto, self.given, self.tolerance)
            found = (
                "agree" if same else f"{'lie' if len(self.sources) > 1 else 'lies'} between the slopes on either side"
            )
            return f"{who} {found}; finite differences are unreliable here, at a kink"
        along = f" along {DIRECTIONS} random directions" * (self.slopes.directions is not None)
        return f"{who} {'agree' if len(self.sources) > 1 else 'agrees'} with finite differences{along}"

    def check(self, variables: dict[str, Any]) -> Check:
        fault, slopes = self.fault(), self.slopes
        verdict = self.agreement() if fault is None else fault or "the analytic gradient is wrong"
        formula = self.problem.formula(self.k, variables) if fault == "" and self.trusted else ""
        numeric = slopes.values.reshape(self.x.shape) if slopes.directions is None else slopes.values
        name = self.problem.names[self.k]
        return Check(name, self.auto, numeric, self.given, fault is None, verdict, self.table(), formula)


def gradcheck(f: Function, *args: Value, analytic: Any = None, argnums: int | Sequence[int] | None = None) -> Report:
    """Compare the gradients of `f(*args)` from autograd, from finite differences and from `analytic`.

    `analytic` is a function of the same arguments, or its result: one gradient, or a tuple of them. The report is
    true when all agree, and otherwise names the mistake. All of it is computed in float64.
    """
    if not callable(f) or not default_argnums(args):
        raise TypeError("gradcheck takes a function and the numbers to call it on: mg.gradcheck(loss, w, b)")
    variables = caller_variables()
    positions = None if argnums is None else [range(len(args))[i] for i in np.atleast_1d(argnums)]
    if callable(analytic):
        analytic = Problem(f, args, positions or default_argnums(args), True).plain_call(analytic)
        if analytic is None:
            raise TypeError("the analytic function returned None; it must return the gradient")
    given = {} if analytic is None else per_argument(f, args, analytic, positions)
    problem = Problem(f, args, list(given) or positions or default_argnums(args), summed=bool(given))
    by_hand = [g for i, part in given.items() for g in aligned(args[i], part)] or [None] * len(problem.arrays)
    autograd = problem.differentiate()
    if not problem.traced and not given:
        raise TypeError(f"{problem.remark} Pass analytic= to check a gradient against finite differences alone")
    with np.errstate(all="ignore"):
        checks = [_Comparison(problem, k, *pair).check(variables) for k, pair in enumerate(zip(autograd, by_hand))]
    return Report(checks, problem.remark)
