"""The Bessel functions of `scipy.special`. The slope of each is a sum of those of the two neighbouring orders."""

from functools import partial

import numpy as np

from ..core.op import Function, Op, Value
from .special import SCIPY, from_scipy, no_rule


def _family(name: str, below: float, above: float, of_scale: Function | None = None) -> Op:
    """`below` and `above` weigh the neighbours. `of_scale` is the slope of the logarithm of a factor such as exp(x)."""

    def rule(g: Value, out: Value, order: Value, x: Value) -> Value:
        slope = below * op(order - 1.0, x) + above * op(order + 1.0, x)
        return g * (slope if of_scale is None else slope + of_scale(x) * out)

    op = from_scipy(name, no_rule(name, "its order"), rule)
    return op


def _rule_of_order(family: Op, order: int, g: Value, out: Value, x: Value) -> Value:
    assert family.rules[1] is not None
    return family.rules[1](g, out, order, x)


jv, yv, iv, kv = _family("jv", 0.5, -0.5), _family("yv", 0.5, -0.5), _family("iv", 0.5, 0.5), _family("kv", -0.5, -0.5)
ive, kve = _family("ive", 0.5, 0.5, lambda x: -np.sign(x)), _family("kve", -0.5, -0.5, lambda x: 1)
SCIPY |= {"yn": yv, "kn": kv}

# SciPy has quicker functions for the orders 0 and 1, such as j0 and k1e.
for _op in (jv, yv, iv, kv, ive, kve):
    for _order in (0, 1):
        from_scipy(_op.name.replace("v", str(_order)), partial(_rule_of_order, _op, _order))
