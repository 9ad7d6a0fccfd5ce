"""`gradcheck`: autograd, finite differences and a hand-written gradient, side by side."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from ...core.node import Node
from ...core.op import Function, Value
from ...eager.draws import Draws
from ...eager.sites import location
from .arguments import aligned, default_argnums, left_over, per_argument, plain, with_named
from .blame import Search
from .comparison import Comparison, Intermediate, tolerance_for
from .differences import Unsteady
from .finding import Finding, finding_for
from .intermediates import Intermediates
from .problem import Problem
from .repairs import Outputs
from .report import Report
from .watching import Watch

_SLIPS = (ValueError, LookupError)  # What a wrong shape or a wrong index raises.
_UNSTEADY = (
    "the function gives different values at the same point, so nothing can be checked. It may draw from a generator "
    "that it makes anew, or from another library's: give that a seed, or draw outside the function"
)


class _Checker:
    def __init__(
        self, f: Function, args: Sequence[Value], analytic: Value, positions: list[int] | None, draws: Draws
    ) -> None:
        self.f, self.args, self.analytic, self.positions = f, args, analytic, positions
        self.caller = Problem(f, args, positions or default_argnums(args), True, draws)
        self.result, self.error = analytic, None
        if callable(analytic):
            try:
                self.result = self.caller.plain_call(analytic)
            except _SLIPS as error:
                self.result, self.error = None, error
            if self.result is None and self.error is None:
                raise TypeError("the analytic function returned None; it must return the gradient")
        self.given = self._paired(self.result)
        self.problem = Problem(f, args, list(self.given) or self.caller.argnums, analytic is not None, draws)
        self.autograd = self.problem.differentiate()
        if not self.problem.traced and analytic is None:
            raise TypeError(
                f"{self.problem.remark} Pass analytic= to check a gradient against finite differences alone"
            )
        self.is_random = draws.keep_used()

    def _paired(self, result: Value) -> dict[int, Value]:
        if result is None:
            return {}
        paired = per_argument(self.f, self.args, result, self.positions)
        if not paired:
            raise ValueError("analytic gave no gradient")
        return paired if self.positions else with_named(self.f, self.args, result, paired)

    def _by_array(self, result: Value) -> list[Value]:
        """The gradient for each array of the problem, or None."""
        given = self._paired(result)
        found: list[Value] = []
        for i, size in zip(self.problem.argnums, self.problem.sizes):
            found += aligned(self.args[i], given[i]) if i in given else [None] * size
        return found

    @cached_property
    def truth(self) -> Intermediates:
        return Intermediates(self.problem.graph, self.problem.naming, tolerance_for(self.problem.precision))

    def _intermediates(self, result: Value) -> tuple[list[Intermediate], list[str]]:
        """The other gradients that `analytic` returns, and the keys of whatever cannot be checked."""
        found, unchecked = [], []
        for key, part in left_over(result, self.args, self._paired(result)).items():
            text = next((key.removeprefix(word) for word in ("d_", "d", "grad_") if key.startswith(word)), None)
            nodes = self.truth.named(text) if text else []
            if nodes and (hasattr(part, "shape") or isinstance(part, float)):
                found.append(Intermediate(key, [self.truth.gradients[node] for node in nodes], self.truth, plain(part)))
            else:
                unchecked.append(key)
        return found, unchecked

    def _judge(self, result: Value) -> Outputs:
        if isinstance(result, Exception) or result is None:
            return {}
        with suppress(*_SLIPS, TypeError):
            outputs = {}
            for comparison, g in zip(self.comparisons, self._by_array(result)):
                if g is not None:
                    outputs[_gradients_name(self.problem.names[comparison.k])] = g, comparison.truth.matches(g)
            extras = self._intermediates(result)[0] if self.extras or self.error else []
            return outputs | {extra.name: (extra.given, extra.matches(extra.given)) for extra in extras}
        return {}

    def _finding(self) -> Finding | None:
        """The first wrong step, if `analytic` is a function whose source can be read, and that can be run again."""
        first = self._judge(self.result)
        is_sound = all(c.trusted or c.auto is None and np.isfinite(c.slopes.values).all() for c in self.comparisons)
        if not callable(self.analytic) or not is_sound or self.error is None and all(ok for _, ok in first.values()):
            return None
        if any(comparison.epsilon_at_fault() for comparison in self.comparisons):
            return None
        watch = Watch(lambda: self.caller.plain_call(self.analytic))
        with watch.installed():
            shared = watch.statements_of(lambda: self.caller.plain_call(self.f))
            search = Search(watch, self._judge, self.truth, self.problem.lengths(), shared)
            again = search.outputs
            is_same = again.keys() == first.keys() and all(
                np.array_equal(again[k][0], first[k][0], equal_nan=True) for k in first
            )
            blame = search.blame() if is_same and bool(search.crashed) == bool(self.error) else None
        return None if blame is None else finding_for(blame, search.wrong, self.error, self._chain_rule)

    def _chain_rule(self, node: Node) -> str:
        """Nothing for a value in a loop, where one round's rule need not be the line's."""
        found = None if node in self.problem.naming.turns else self.problem.formula(node)
        return found.steps[-1].split(" = ")[1] if found and found.simplified else ""

    def _compared(self, autograd: list[Value]) -> list[Comparison]:
        pairs = zip(autograd, self._by_array(self.result))
        return [Comparison(self.problem, k, *pair) for k, pair in enumerate(pairs)]

    def _remarks(self, dead: Node | None) -> list[str]:
        remarks = [self.problem.remark]
        if omitted := [self.caller.labels[i] for i in self.caller.argnums if self.given and i not in self.given]:
            remarks.append(f"Not checked, since analytic gave no gradient for it: {', '.join(omitted)}.")
        if dead is not None:
            where = f" ({location(dead.site)})" if dead.site else ""
            remarks.append(
                f"One step{where} gives only zeros here, so what comes before it is not tested. Try another point."
            )
        if self.is_random:
            remarks.append("Random draws were held fixed: each call, of analytic too, began from the same state.")
        return remarks

    def report(self) -> Report:
        try:
            self.comparisons = self._compared(self.autograd)
            if not self.problem.takes_tensors and self.problem.traced and not all(c.trusted for c in self.comparisons):
                self.problem.forget_trace()  # The rewritten function is another function.
                self.comparisons = self._compared([None] * len(self.autograd))
        except Unsteady:
            return Report([], failure=_UNSTEADY)
        self.extras, unchecked = self._intermediates(self.result)
        dead = self.problem.dead_step()
        finding = None if dead else self._finding()
        if self.error is not None and (finding is None or finding.line is None):
            raise self.error
        has_line = finding is not None and finding.line is not None
        checks = [comparison.check(shows_formula=not has_line) for comparison in self.comparisons]
        remarks = self._remarks(dead)
        failure = f"analytic raised {type(self.error).__name__}: {self.error}" if self.error else ""
        return Report(checks + [extra.check() for extra in self.extras], remarks, finding, unchecked, failure)


def _gradients_name(path: str) -> str:
    """dW2 for `parameters['W2']`."""
    _, bracket, key = path.rpartition("['")
    return "d" + (key.removesuffix("']") if bracket and path.count("[") == 1 else path)


def gradcheck(f: Function, *args: Value, analytic: Value = None, argnums: int | Sequence[int] | None = None) -> Report:
    """Compare the gradients of `f(*args)` from autograd, from finite differences and from `analytic`.

    `analytic` is a function of the same arguments, or its result: one gradient, or a tuple or dict of them. The report
    is true when all agree, and otherwise names the mistake and its line. All of it is computed in float64.
    """
    if not callable(f) or not default_argnums(args):
        raise TypeError("gradcheck takes a function and the numbers to call it on: mg.gradcheck(loss, w, b)")
    positions = None if argnums is None else [range(len(args))[i] for i in np.atleast_1d(argnums)]
    draws = Draws(f, analytic, *args)
    try:
        checker = _Checker(f, args, analytic, positions, draws)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return checker.report()
    finally:
        draws.rewind()
