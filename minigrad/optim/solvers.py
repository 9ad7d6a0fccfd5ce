"""`minimize`: SciPy's solvers on exact derivatives, with standard errors."""

import copy
import warnings
from collections.abc import Mapping
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np

from ..core.op import Function, Value
from ..eager.conversions import refuse_to_cut
from ..eager.interpreter import node_of, recording
from ..eager.non_finite import NonFiniteWarning
from ..eager.running import running_inputs
from ..eager.sites import warn
from ..eager.tensor import Tensor
from ..ops.base import as_array
from ..transforms import hessian, hvp, value_and_grad
from ..transforms.trees import DICTS, flatten

MAX_HESSIAN = 2000  # With more parameters than this there are no standard errors.
_WITH_HESSIAN = ("trust-exact", "dogleg", "trust-constr")
_WITH_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov")
_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")


def _covariance(H: Value) -> Value:
    """The inverse of a Hessian, or None unless it is safely positive definite. Its units do not matter."""
    if not np.isfinite(H).all() or not np.all(np.diag(H) > 0):
        return None
    scale = np.outer(*[np.diag(H) ** -0.5] * 2)
    return np.linalg.inv(H * scale) * scale if np.linalg.eigvalsh(H * scale)[0] > 1e-11 else None


class _Problem:
    """A loss as a function of one flat vector, which is what SciPy works on."""

    def __init__(self, loss: Function, params: Value, args: tuple[Any, ...]) -> None:
        leaves, self._rebuild = flatten(params, lists_of_numbers=True)
        self._arrays = [x.numpy() if isinstance(x := as_array(leaf), Tensor) else x for leaf in leaves]
        self.start = np.concatenate([np.ravel(x) for x in self._arrays]).astype(float)
        self.loss: Function = lambda flat: loss(self.unpack(flat), *args)
        self.low: Value = -np.inf
        self.high: Value = np.inf
        self._penalty = np.inf
        self.was_stopped = False

    def unpack(self, flat: Value) -> Value:
        ends = np.cumsum([x.size for x in self._arrays])
        return self._rebuild(
            flat[end - x.size : end].reshape(x.shape) if x.ndim else flat[end - 1] for x, end in zip(self._arrays, ends)
        )

    def flat_constraint(self, constraint: Any) -> Any:
        """A constraint whose functions take the parameters as the loss does."""

        def on_flat(function: Function) -> Function:
            return lambda flat, *args: function(self.unpack(flat), *args)

        constraint = dict(constraint) if isinstance(constraint, DICTS) else copy.copy(constraint)
        parts = constraint if isinstance(constraint, dict) else vars(constraint)
        parts.update({key: on_flat(parts[key]) for key in ("fun", "jac", "hess") if callable(parts.get(key))})
        return constraint

    def watching(self, callback: Function) -> Function:
        @wraps(callback)  # SciPy reads the name of its argument.
        def watched(*args: Value, **keywords: Value) -> Value:
            try:
                return callback(*args, **keywords)
            except StopIteration:
                self.was_stopped = True
                raise

        return watched

    def _is_on_a_bound(self, x: Value, slope: Value, curvature: Value) -> Value:
        """Some solvers stop just short of a bound. It counts if a Newton step along that axis would cross it."""
        gap = np.minimum(np.where(slope >= 0, x - self.low, np.inf), np.where(slope <= 0, self.high - x, np.inf))
        return (gap <= 0) | (gap <= 1e-2 * (1 + abs(x))) & (gap * curvature < abs(slope))

    def begin(self) -> None:
        first = self(np.clip(self.start, self.low, self.high))[0]
        if first == np.inf:
            raise ValueError("the loss or its gradient is not finite at the starting point; start elsewhere")
        # A trial step may leave the loss's domain. A high value sends the solver back; infinity would stop some.
        self._penalty = first + abs(first) + 1

    def __call__(self, flat: Value) -> tuple[float, Value]:
        value, slope = value_and_grad(self.loss)(flat)
        is_finite = np.isfinite(value) and np.isfinite(slope).all()
        return (value.item(), slope) if is_finite else (self._penalty, np.zeros_like(flat))

    def finish(self, result: Any, polishes: bool) -> Value:
        """The covariance. A Newton step, which does not depend on the loss's scale, judges if this is the minimum."""
        for remaining in range(20 * polishes, -1, -1):
            x, slope = result.x, self(result.x)[1]
            H = hessian(self.loss)(x)
            free = ~self._is_on_a_bound(x, slope, np.diag(H))
            inner = _covariance(H[np.ix_(free, free)]) if free.any() else np.zeros((0, 0))
            if inner is None:
                return None
            step = np.where(free, 0, x - np.where(slope > 0, self.low, np.where(slope < 0, self.high, x)))
            step[free] = inner @ slope[free]
            distance = np.max(abs(step[free]) / (abs(x[free]) + np.minimum(np.sqrt(np.diag(inner)), 1)), initial=0)
            value, slope = self(nearer := np.clip(x - step, self.low, self.high))
            if (
                not remaining
                or distance < 1e-10
                and not step[~free].any()
                or value > result.fun + 1e-12 * abs(result.fun)
            ):
                break
            result.x, result.fun, result.jac = nearer, value, slope
        if distance > 1e-3 and result.success:
            result.success, result.message = False, "the loss is still falling; the minimum may lie at infinity"
        elif distance < 1e-7 and not result.success:
            result.success, result.status, result.message = True, 0, "Optimization terminated successfully."
        covariance = np.full((len(x), len(x)), np.nan)
        covariance[np.ix_(free, free)] = inner
        return covariance


def _bounds_by_entry(bounds: Mapping[str, Value], params: Value) -> list[Value]:
    names = list(params) if isinstance(params, DICTS) else []
    if unknown := [name for name in bounds if name not in names]:
        raise ValueError(f"bounds has {unknown}, but the names of the parameters are {names}")
    sizes = [sum(map(np.size, flatten(params[name], lists_of_numbers=True)[0])) for name in names]
    return [bounds.get(name, (None, None)) for name, size in zip(names, sizes) for _ in range(size)]


def minimize(loss: Function, params: Value, args: Any = (), method: str | None = None, **options: Any) -> Any:
    """Minimise `loss(params, *args)` from a start that is an array, or a dict, list or tuple of arrays.

    The result is SciPy's, with `.x` and `.stderr` in the structure of `params`, and `.cov`. They are standard errors
    if the loss is a summed negative log-likelihood. Other keywords go to `scipy.optimize.minimize`.
    """
    try:
        from scipy import optimize
    except ImportError:
        raise ImportError("optim.minimize needs SciPy: pip install scipy") from None
    if unknown := options.keys() - signature(optimize.minimize).parameters.keys():
        raise TypeError(f"minimize does not take {', '.join(unknown)}; a solver's own settings go in options={{...}}")
    problem = _Problem(loss, params, args if isinstance(args, tuple) else (args,))
    bounds: Any
    start, bounds, has_constraints = problem.start, options.get("bounds"), bool(options.get("constraints"))
    if has_constraints:
        given = options["constraints"]
        options["constraints"] = list(map(problem.flat_constraint, given if type(given) in (list, tuple) else [given]))
    if options.get("callback") is not None:
        options["callback"] = problem.watching(options["callback"])
    if isinstance(bounds, DICTS):
        options["bounds"] = bounds = _bounds_by_entry(bounds, params)
    if bounds is not None:
        limits = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else np.array(bounds, float).T
        problem.low, problem.high = (np.where(np.isnan(x), edge, x) for x, edge in zip(limits, (-np.inf, np.inf)))
    polishes = method is None and "options" not in options
    unbounded = "trust-exact" if len(start) <= 100 else "trust-ncg"
    method = (method or ("SLSQP" if has_constraints else unbounded if bounds is None else "L-BFGS-B")).lower()
    if method in _WITH_HESSIAN:
        options.setdefault("hess", lambda flat: np.nan_to_num(hessian(problem.loss)(flat), posinf=0, neginf=0))
    if method in _WITH_PRODUCTS:
        options.setdefault("hessp", lambda flat, v: hvp(problem.loss, flat, v))
    if method == "l-bfgs-b" and polishes:
        options["options"] = {"ftol": 1e-14, "gtol": 1e-10}
    has_errors = len(start) <= MAX_HESSIAN and not has_constraints
    if running_inputs and isinstance(first := problem.loss(Tensor(start)), Tensor):
        refuse_to_cut(node_of(first), "minimize", "a minimum has no gradient here, so give the loss detached values")
    with recording(False):
        problem.begin()
        with warnings.catch_warnings(action="ignore", category=NonFiniteWarning), np.errstate(all="ignore"):
            fun = (lambda flat: problem(flat)[0]) if method in _WITHOUT_GRADIENT else problem
            result = optimize.minimize(fun, start, jac=fun is problem or None, method=method, **options)
            has_errors = has_errors and not problem.was_stopped
            result.cov = problem.finish(result, polishes) if has_errors else None
    if not result.success and not problem.was_stopped:
        warn(f"minimize has not converged: {result.message}", RuntimeWarning)
    elif result.cov is None and has_errors:
        result.message = "the Hessian is singular or not positive definite, so there are no standard errors: "
        result.message += "a parameter is redundant, or this is not a minimum"
        warn(result.message, RuntimeWarning)
    result.stderr = problem.unpack(np.full(len(start), np.nan) if result.cov is None else np.sqrt(np.diag(result.cov)))
    result.x = problem.unpack(result.x)
    return result
