"""Autograd, finite differences and the hand-written gradient for one array."""

import numpy as np

from ...core.op import Array, Function, Value
from ...eager.interpreter import node_of
from .differences import DIRECTIONS
from .intermediates import Intermediates
from .mistakes import Truth, diagnose, without_epsilons
from .problem import Problem
from .report import Check

TOLERANCE = 1e-6
_ROWS = 4


def tolerance_for(*dtypes: np.dtype[np.generic]) -> float:
    coarsest = max(float(np.finfo(dtype.str).eps) for dtype in dtypes if dtype.kind == "f")
    return min(max(TOLERANCE, 1000 * coarsest), 5e-3)


class Comparison:
    """The gradients for one array of a problem."""

    def __init__(self, problem: Problem, k: int, auto: Value, given: Value) -> None:
        self.problem, self.k, self.auto, self.given = problem, k, auto, given
        self.x, self.slopes = problem.arrays[k], problem.slopes(k)
        self.tolerance = tolerance_for(problem.precision, *([] if given is None else [given.dtype]))
        named = {"autograd": auto, "analytic": given}
        self.sources = {name: g for name, g in named.items() if g is not None and g.shape == self.x.shape}
        self.measured = self._truth(self.slopes.values, self.slopes.project, self.slopes.errors)
        self.trusted = auto is not None and self.measured.matches(auto)
        # Once autograd is confirmed it is the standard, with no allowance for finite differences but at a kink.
        errors = self.slopes.errors * self.slopes.kinks if self.slopes.directions is None else 0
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
        entries = np.array(list(columns.values()))
        gaps = np.nan_to_num(np.ptp(entries, axis=0), nan=np.inf)
        gaps[gaps < 1e-8 * abs(entries).max(0)] = 0  # Too small to show, and not the same on every processor.
        worst = np.argsort(-gaps, kind="stable")
        rows = [["worst" * (len(worst) > _ROWS), *columns]]
        for i in worst[:_ROWS] if len(worst) > _ROWS else sorted(worst):
            label = _entry(i, self.x.shape) if self.slopes.directions is None else f"direction {i + 1}"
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
            advice = "Look for a primitive's rule, or a detach(), item() or numpy()"
            return f"autograd disagrees with finite differences: {cause}. {advice}"
        if self.given is None or self.truth.matches(self.given):
            return None
        if epsilon := self.epsilon_at_fault():
            return f"they differ because of the epsilon ({epsilon:g}) in the logarithm, which is not needed here"
        return diagnose(self.given.astype(float), self.truth) or ""

    def epsilon_at_fault(self) -> float:
        """The epsilon in a logarithm, if that is all that keeps the gradients apart, and otherwise 0."""
        if not self.trusted or self.given is None or self.given.shape != self.x.shape or self.truth.matches(self.given):
            return 0.0
        epsilon, bare = without_epsilons(node_of(self.problem.root), self.problem.input_nodes[self.k])
        return epsilon if bare is not None and self._truth(bare.ravel(), np.ravel, 0).matches(self.given) else 0.0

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

    def check(self, shows_formula: bool) -> Check:
        fault, slopes = self.fault(), self.slopes
        verdict = self.agreement() if fault is None else fault or "the analytic gradient is wrong"
        found = (
            self.problem.formula(self.problem.input_nodes[self.k])
            if fault == "" and self.trusted and shows_formula
            else None
        )
        formula = str(found) if found and str(found).count("\n") < 12 else ""
        numeric = slopes.values.reshape(self.x.shape) if slopes.directions is None else slopes.values
        name = self.problem.names[self.k]
        return Check(name, self.auto, numeric, self.given, fault is None, verdict, self.table(), formula)


class Intermediate:
    """A gradient that `analytic` returned for a value inside the function, such as dZ2."""

    def __init__(self, name: str, true: list[Array], truth: Intermediates, given: Array) -> None:
        self.name, self.true, self.truth, self.given = name, true, truth, given

    def matches(self, given: Array) -> bool:
        """It may be transposed, or still lack the division by a count."""
        forms = [scale * g for true in self.true for g in (true, true.T) for scale in self.truth.scales]
        alike = [g for g in forms if g.squeeze().shape == given.squeeze().shape]
        return any(
            np.all(abs(g.ravel() - given.ravel()) <= self.truth.tolerance * abs(g).max(initial=0)) for g in alike
        )

    def check(self) -> Check:
        true, given, is_right = self.true[0], self.given, self.matches(self.given)
        verdict, table = "it agrees with autograd", []
        if not is_right:
            largest = abs(true).max(initial=0)
            scale = min(self.truth.scales, key=lambda n: abs(np.log(abs(given).max(initial=0) / (n * largest))))
            values = scale * true.ravel()
            expected = Truth(true, values, np.ravel, lambda x: np.allclose(x, values, 0, 1e-6 * scale * largest), set())
            verdict = diagnose(given.astype(float), expected) or "the analytic gradient is wrong"
            if given.shape == true.shape:
                worst = np.argsort(-abs(values - given.ravel()), kind="stable")[:_ROWS]
                table = [["worst", "autograd" + (f" × {scale:g}" if scale != 1 else ""), "analytic"]]
                table += [[_entry(i, true.shape), f"{values[i]:.7g}", f"{given.flat[i]:.7g}"] for i in worst]
        return Check(self.name, true, None, given, is_right, verdict, table)


def _entry(i: Value, shape: tuple[int, ...]) -> str:
    return str(list(map(int, np.unravel_index(i, shape)))) if shape else ""
