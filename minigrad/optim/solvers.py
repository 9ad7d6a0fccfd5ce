"""`minimize`: SciPy's solvers on exact derivatives, with standard errors."""

import warnings
from typing import Any

import numpy as np

from ..diagnostics import NonFiniteWarning, warn
from ..node import recording
from ..ops.base import Function, Value, as_array
from ..tensor import Tensor
from ..transforms import hessian, hvp, value_and_grad
from ..trees import flatten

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


def minimize(
    loss: Function, params: Value, args: tuple[Any, ...] = (), method: str | None = None, **options: Any
) -> Any:
    """Minimise `loss(params, *args)` from a start that is an array, or a dict, list or tuple of arrays.

    The result is SciPy's, with `.x` and `.stderr` in the structure of `params`, and `.cov`. They are standard errors
    if the loss is a summed negative log-likelihood. Other keywords go to `scipy.optimize.minimize`.
    """
    try:
        from scipy import optimize
    except ImportError:
        raise ImportError("optim.minimize needs SciPy: pip install scipy") from None
    leaves, rebuild = flatten(params, lists_of_numbers=True)
    arrays = [x.numpy() if isinstance(x := as_array(leaf), Tensor) else x for leaf in leaves]
    start, ends = np.concatenate([np.ravel(x) for x in arrays]).astype(float), np.cumsum([x.size for x in arrays])

    def unpack(flat: Value) -> Value:
        return rebuild(
            flat[end - x.size : end].reshape(x.shape)[()]
            if not isinstance(flat, Tensor)
            else flat[end - x.size : end].reshape(x.shape)
            for x, end in zip(arrays, ends)
        )

    def flat_loss(flat: Value) -> Value:
        return loss(unpack(flat), *args)

    def objective(flat: Value) -> tuple[float, Value]:
        value, slope = value_and_grad(flat_loss)(flat)
        # A trial step may leave the loss's domain; an infinite value sends the solver back.
        return (
            (value.item(), slope) if np.isfinite(value) and np.isfinite(slope).all() else (np.inf, np.zeros_like(flat))
        )

    constrained = options.get("bounds") is not None or bool(options.get("constraints"))
    polish = method is None and not constrained and "options" not in options
    method = method or (
        "SLSQP"
        if options.get("constraints")
        else "L-BFGS-B"
        if constrained
        else "trust-exact"
        if len(start) <= 100
        else "trust-ncg"
    )
    if method.lower() in _WITH_HESSIAN:
        options.setdefault("hess", lambda flat: np.nan_to_num(hessian(flat_loss)(flat), posinf=0, neginf=0))
    if method.lower() in _WITH_PRODUCTS:
        options.setdefault("hessp", lambda flat, v: hvp(flat_loss, flat, v))
    uses_gradient = method.lower() not in _WITHOUT_GRADIENT
    with recording(False):
        if objective(start)[0] == np.inf:
            raise ValueError("the loss or its gradient is not finite at the starting point; start elsewhere")
        with warnings.catch_warnings(action="ignore", category=NonFiniteWarning), np.errstate(all="ignore"):
            fun = objective if uses_gradient else lambda flat: objective(flat)[0]
            result = optimize.minimize(fun, start, jac=uses_gradient or None, method=method, **options)
            result.cov = (
                _finish(result, objective, hessian(flat_loss), polish, constrained)
                if len(start) <= MAX_HESSIAN
                else None
            )
    if not result.success:
        warn(f"minimize has not converged: {result.message}", RuntimeWarning)
    elif result.cov is None and len(start) <= MAX_HESSIAN:
        result.message = "the Hessian is singular or not positive definite, so there are no standard errors: "
        result.message += "a parameter is redundant, or this is not a minimum"
        warn(result.message, RuntimeWarning)
    result.stderr = unpack(np.full(len(start), np.nan) if result.cov is None else np.sqrt(np.diag(result.cov)))
    result.x = unpack(result.x)
    return result


def _finish(result: Any, objective: Function, curvature: Function, polish: bool, constrained: bool) -> Value:
    """The covariance. A Newton step, which does not depend on the loss's scale, judges whether this is the minimum."""
    for remaining in range(8 * polish, -1, -1):
        covariance = _covariance(curvature(result.x))
        if covariance is None or constrained:
            return covariance
        step = covariance @ objective(result.x)[1]
        distance = np.max(abs(step) / (abs(result.x) + np.minimum(np.sqrt(np.diag(covariance)), 1)))
        value, slope = objective(result.x - step)
        if not remaining or distance < 1e-10 or value > result.fun + 1e-12 * abs(result.fun):
            break
        result.x, result.fun, result.jac = result.x - step, value, slope
    if distance > 1e-3 and result.success:
        result.success, result.message = (
            False,
            "the loss is flat but still falling; the minimum may lie at infinity, as for separable classes",
        )
    elif distance < 1e-7 and not result.success:
        result.success, result.status, result.message = True, 0, "Optimization terminated successfully."
    return covariance
