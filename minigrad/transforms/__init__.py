"""`grad` and its kin. All of them are the one backward walk, recorded when it must be differentiated again."""

from .calls import Transformed
from .derivatives import grad, hvp, jvp, value_and_grad, vjp
from .gradients import gradients
from .jacobians import hessian, jacobian
from .mapping import Mapped, vmap

__all__ = [
    "Mapped",
    "Transformed",
    "grad",
    "gradients",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
