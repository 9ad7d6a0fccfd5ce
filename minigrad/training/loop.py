"""`fit`: the ordinary training loop."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from ..core.op import Function, Value
from ..eager.interpreter import no_grad
from ..eager.tensor import Tensor
from ..nn.module import Module
from ..nn.seeds import Seed, generator
from ..nn.state import members
from ..optim import Optimizer, Schedule
from .data import batches, tables


class History(dict[str, list[float]]):
    """A list for "loss", "lr" and each metric, with an entry an epoch. Validation's names begin with "val_"."""

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses and metrics against the epoch, and return the matplotlib axes."""
        try:
            from matplotlib import pyplot
        except ImportError:
            raise ImportError("History.plot needs matplotlib: pip install matplotlib") from None
        ax = ax or pyplot.subplots()[1]
        for name, values in self.items():
            if name != "lr":
                ax.plot(range(1, len(values) + 1), values, "--" if name.startswith("val_") else "-", label=name)
        ax.set_xlabel("epoch")
        ax.legend()
        return ax


def _averages(run: Function, parts: Any, metrics: Mapping[str, Function]) -> dict[str, float]:
    totals, count = dict.fromkeys(["loss", *metrics], 0.0), 0
    for X, y in parts:
        value, prediction = run(X, y)
        rows = X.shape[0]
        totals["loss"] += rows * value.item()
        for name, metric in metrics.items():
            totals[name] += rows * float(metric(prediction.numpy(), np.asarray(y)))
        count += rows
    return {name: total / count for name, total in totals.items()}


def _check_arguments(model: Any, loss: Any, optimizer: Optimizer, validation: Any, metrics: Any) -> None:
    if not callable(loss) or not isinstance(metrics, Mapping):
        raise TypeError("loss is a function such as nn.mse, and metrics a dict of functions of (prediction, y)")
    if validation is not None and not (isinstance(validation, list | tuple) and len(validation) == 2):
        raise TypeError("validation is a pair of held-out data: (X_val, y_val)")
    if isinstance(model, Module) and model.parameters() and set(model.parameters()).isdisjoint(optimizer.params):
        raise ValueError("the optimizer has none of this model's parameters; make a new one from model.parameters()")


def fit(
    model: Function,
    X: Value,
    y: Value,
    *,
    loss: Function,
    optimizer: Optimizer,
    epochs: int = 1,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: Seed = None,
    validation: tuple[Value, Value] | None = None,
    metrics: Mapping[str, Function] | None = None,
    schedule: Schedule | None = None,
    progress: bool = True,
    jit: bool = False,
) -> History:
    """Minimise `loss(model(X), y)` by full-batch, stochastic (`batch_size=1`) or mini-batch descent.

    Each metric is `metric(prediction, y)` on arrays. The schedule steps once an epoch. The optimizer counts the
    epochs, so a second call, or one after `load`, carries on with the shuffles where the first stopped.
    """
    metrics, history = metrics or {}, History()
    _check_arguments(model, loss, optimizer, validation, metrics)
    data, count = tables((X, y))
    held_out = tables(validation)[0] if validation is not None else None
    modes = {module: module.training for module in members(model, Module).values()}
    held_still = {module for module in modes if not modes[module]} if getattr(model, "training", False) else set()

    def step(X: Value, y: Value) -> tuple[Tensor, Tensor | None]:
        prediction = model(X)
        value = loss(prediction, y)
        value.backward()
        optimizer.step()
        return value, prediction.detach() if metrics else None

    @no_grad()
    def evaluate(X: Value, y: Value) -> tuple[Tensor, Tensor]:
        prediction = model(X)
        return loss(prediction, y), prediction

    def set_training(training: bool) -> None:
        for module in modes:
            module.training = training and module not in held_still

    run: Function = step
    if jit:
        from ..compiler import jit as compile_step

        run = compile_step(step)
    if optimizer.seed is None or isinstance(seed, int | np.integer):
        optimizer.seed = int(generator(seed).integers(2**53))
    whole = None
    if batch_size is None or batch_size >= count:
        whole = [[part if hasattr(part, "tocsr") else Tensor(part) for part in next(batches(*data))]]
    optimizer.zero_grad()
    try:
        with tqdm(range(epochs), unit="epoch", disable=None if progress else True) as bar:
            for _ in bar:
                set_training(True)
                order = (
                    seed
                    if whole or isinstance(seed, np.random.Generator)
                    else np.random.default_rng([optimizer.seed, optimizer.epochs])
                )
                parts = whole or batches(*data, batch_size=batch_size, shuffle=shuffle, seed=order)
                scores = _averages(run, parts, metrics)
                if held_out:
                    set_training(False)
                    parts = batches(*held_out, batch_size=batch_size, shuffle=False)
                    scores |= {f"val_{name}": score for name, score in _averages(evaluate, parts, metrics).items()}
                if not bar.disable:
                    bar.set_postfix(scores, refresh=False)
                for name, score in (scores | {"lr": optimizer.lr}).items():
                    history.setdefault(name, []).append(score)
                optimizer.epochs += 1
                if schedule is not None:
                    schedule.step()
    finally:
        for module, training in modes.items():
            module.training = training
    return history
