"""Checkpoints: one `.npz` file of arrays and a JSON header, with no pickle."""

import copy
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.node import LEAF
from ..eager.interpreter import node_of
from ..eager.tensor import Tensor
from ..nn.module import Module, checked_state, members, state_of, tied_views
from ..ops.base import as_array
from ..ops.copies import identity
from ..optim import Optimizer, Schedule

FORMAT, VERSION = "minigrad checkpoint", 1
Generator = np.random.Generator


def _is_given(t: Tensor) -> bool:
    return node_of(t).op is LEAF


def _generators(model: Any, rng: Generator | None) -> dict[str, Generator]:
    return {f"model.{name}": g for name, g in members(model, Generator).items()} | ({"rng": rng} if rng else {})


def save(
    path: str | os.PathLike[str],
    model: Any,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    rng: Generator | None = None,
) -> None:
    """Write a model, or a dict or list of tensors, with all that resuming needs. A crash keeps the old file."""
    if not isinstance(path, str | os.PathLike) or not (tensors := state_of(model)):
        raise TypeError("save takes a path and then a Module, or a dict or list of tensors: mg.save('run.npz', model)")
    arrays = {f"{'model' if _is_given(t) else 'computed'}/{name}": t.data for name, t in tensors.items()}
    arrays |= {
        f"array/{name}": as_array(array)
        for name, array in members(model, np.ndarray).items()
        if array.dtype.kind in "fiub"
    }
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    header["random"] = {name: g.bit_generator.state for name, g in _generators(model, rng).items()}
    if optimizer is not None:
        header["optimizer"] = optimizer.state_dict()
        for i, moments in enumerate(header["optimizer"].pop("state")):
            arrays |= {f"optimizer/{i}/{name}": value for name, value in moments.items()}
    if schedule is not None:
        header["schedule"] = schedule.state_dict()
    arrays["header"] = np.array(json.dumps(header, default=lambda array: array.tolist()))

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent} to save {target.name} in")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is empty" if not file.tell() else "it is not a minigrad checkpoint")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive) if "header" in archive else {}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
            raise ValueError(f"it is truncated or damaged ({error})") from None
    text = str(arrays.pop("header", ""))
    header = json.loads(text) if text.startswith("{") else {}
    if header.get("format") != FORMAT:
        raise ValueError("it is not a minigrad checkpoint")
    if header["version"] > VERSION:
        raise ValueError(
            f"it has format version {header['version']}, and this minigrad reads up to {VERSION}; upgrade minigrad"
        )
    return header, arrays


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _setter(model: Any, name: str) -> Callable[[Any], object]:
    parent, _, key = name.rpartition(".")
    holder = members(model, object).get(parent)
    if isinstance(holder, Module):
        return partial(setattr, holder, key)
    if isinstance(holder, dict):
        return partial(holder.__setitem__, next((k for k in holder if str(k) == key), key))
    if isinstance(holder, list) and key.isdigit() and int(key) < len(holder):
        return partial(holder.__setitem__, int(key))
    if isinstance(existing := members(model, np.ndarray).get(name), np.ndarray):
        return partial(np.copyto, existing)
    raise ValueError(f"it holds {name}, which has no place in this model")


def load(
    path: str | os.PathLike[str],
    model: Any,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    rng: Generator | None = None,
) -> None:
    """Restore the given objects from a file that `save` wrote. If anything does not fit, nothing is changed."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError("load takes a path and then the objects to restore: mg.load('run.npz', model)")
    generators = _generators(model, rng)
    others: dict[str, Any] = {
        name: x for name, x in (("optimizer", optimizer), ("schedule", schedule)) if x is not None
    }
    try:
        header, arrays = _read(Path(path).expanduser())
        tensors = {name: t for name, t in state_of(model).items() if _is_given(t) or f"model/{name}" in arrays}
        tied = tied_views(model)
        computed = {name: x for name, x in _under("computed/", arrays).items() if name not in tied}
        pairs = checked_state(
            tensors, _under("model/", arrays) | {n: computed.pop(n) for n in tensors if n in computed}
        )
        # Plain arrays and kept results may have any shape, or not exist yet, so they are set as attributes.
        loose = _under("array/", arrays) | {name: identity(Tensor(value)) for name, value in computed.items()}
        setters = [(_setter(model, name), value) for name, value in loose.items()]
        for name, (t, value) in zip(tensors, pairs):
            if not np.can_cast(value.dtype, t.dtype):
                raise ValueError(f"{name} is {t.dtype}, which would lose digits of the saved {value.dtype}")
        if missing := [name for name in others if name not in header] + [
            name for name in generators if name not in header["random"]
        ]:
            raise ValueError(f"it was saved without {' and '.join(missing)}")
        if optimizer is not None:
            count = sum(group["params"] for group in header["optimizer"]["groups"])
            header["optimizer"]["state"] = [_under(f"optimizer/{i}/", arrays) for i in range(count)]
        for name, other in others.items():
            other.check_state_dict(header[name])
        for name, g in generators.items():
            copy.deepcopy(g.bit_generator).state = header["random"][name]
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    for t, value in pairs:
        t.grad = None
        t.assign(value)
    for setter, value in setters:
        setter(value)
    for name, other in others.items():
        other.load_state_dict(header[name])
    for name, g in generators.items():
        g.bit_generator.state = header["random"][name]
