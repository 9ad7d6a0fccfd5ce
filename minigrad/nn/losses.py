"""Losses. Each checks its targets, and none needs an epsilon."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.op import Value
from ..eager import functions
from ..eager.interpreter import current, node_of
from ..eager.labels import is_labelled, require_same_rows
from ..eager.tensor import Tensor
from ..ops.activations import log1m_sigmoid
from ..ops.base import as_array
from ..ops.selection import gate


def _require(ok: Value, values: Value, what: str, rule: str) -> None:
    if not current.get().holds(ok):
        plain = values.numpy() if isinstance(values, Tensor) else values
        raise ValueError(f"found the {what} {np.asarray(plain)[~np.asarray(ok)].flat[0]}, but each must be {rule}")


def checked_labels(labels: Value, classes: int, what: str = "label") -> Value:
    labels = as_array(labels)
    ok = (labels >= 0) & (labels < classes)
    _require(
        ok & (labels == np.floor(labels)) if labels.dtype.kind == "f" else ok,
        labels,
        what,
        f"a whole number from 0 to {classes - 1}",
    )
    return labels if labels.dtype.kind in "iu" else labels.astype(int)


def _checked_probabilities(p: Value, what: str, hint: str = "") -> None:
    _require((p >= 0) & (p <= 1), p, what, "between 0 and 1" + hint)


def _paired(prediction: Value, target: Value) -> tuple[Value, Value]:
    prediction, target = map(as_array, functions.keeping_labels(prediction, target))
    if prediction.shape != target.shape:
        raise ValueError(
            f"the prediction has shape {prediction.shape} but the target has shape {target.shape}; reshape one to match"
        )
    prediction = prediction if prediction.dtype.kind == "f" else prediction.astype(float)
    return prediction, target if target.dtype == prediction.dtype else target.astype(prediction.dtype)


def _reduced(losses: Value, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def one_hot(labels: Value, num_classes: int | None = None, dtype: DTypeLike = float) -> Any:
    """A row for each label, 1 at the label and 0 elsewhere. By default there are as many classes as the labels need."""
    labels = as_array(labels)
    classes = int(np.nan_to_num(labels.max(initial=0), posinf=0)) + 1 if num_classes is None else num_classes
    return (checked_labels(labels, classes)[..., None] == np.arange(classes)).astype(dtype)


def _row_labels(logits: Value, labels: Value) -> Value:
    if isinstance(logits, Tensor) and is_labelled(labels):
        require_same_rows(node_of(logits), labels)
    return as_array(labels)


def cross_entropy(logits: Value, labels: Value, weight: Value = None, reduction: str = "mean") -> Any:
    """The cross-entropy of `softmax(logits)`, whose last axis is the classes, against integer or one-hot labels.

    With a `weight` for each class, the mean is a weighted one.
    """
    logs, labels = functions.log_softmax(logits), _row_labels(logits, labels)
    if labels.shape == logs.shape:
        _checked_probabilities(labels, "one-hot entry")
        chosen = labels.astype(logs.dtype)
        terms = chosen * logs if isinstance(logs, Tensor) else gate(logs, chosen != 0) * chosen
    elif labels.shape == logs.shape[:-1]:
        chosen = one_hot(labels, logs.shape[-1], bool)
        terms = gate(logs, chosen)
    else:
        raise ValueError(
            f"logits of shape {logs.shape} need labels of shape {logs.shape[:-1]} or {logs.shape}, not {labels.shape}"
        )
    if weight is None:
        return -_reduced(terms.sum(-1), reduction)
    weight = as_array(weight).astype(logs.dtype)
    if weight.shape != logs.shape[-1:]:
        raise ValueError(f"weight needs one number for each class, shape {logs.shape[-1:]}, not {weight.shape}")
    losses = -(terms * weight).sum(-1)
    return losses.sum() / (chosen * weight).sum() if reduction == "mean" else _reduced(losses, reduction)


def binary_cross_entropy(p: Value, y: Value, reduction: str = "mean") -> Any:
    """-(y log p + (1 - y) log(1 - p)). It is exact for a `p` that comes from a saturated sigmoid."""
    p, y = _paired(p, y)
    _checked_probabilities(y, "target")
    _checked_probabilities(p, "prediction", "; for raw scores use binary_cross_entropy_with_logits")
    a = p if isinstance(p, Tensor) else Tensor(p)
    loss = -_reduced(y * np.log(a) + (1 - y) * np.log(1 - a), reduction)
    return loss if a is p or isinstance(y, Tensor) else loss.numpy()[()]


def binary_cross_entropy_with_logits(logits: Value, y: Value, reduction: str = "mean") -> Any:
    """`binary_cross_entropy(sigmoid(logits), y)`."""
    z, y = _paired(logits, y)
    _checked_probabilities(y, "target")
    return -_reduced(y * functions.log_sigmoid(z) + (1 - y) * log1m_sigmoid(z), reduction)


def mse(prediction: Value, target: Value, reduction: str = "mean") -> Any:
    """The mean squared error."""
    prediction, target = _paired(prediction, target)
    return _reduced((prediction - target) ** 2, reduction)
