"""Checkpoints: one `.npz` file of arrays and a JSON header, with no pickle."""

import copy
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..core.op import Array
from ..eager.generators import GENERATORS, random_state, set_random_state
from ..eager.tensor import Tensor
from ..nn.module import Module
from ..nn.state import Restoration, all_parts, entries, is_given, kept_result, members, state_of, tensors_of
from ..optim import Optimizer, Schedule
from .contents import data_in, decoded, encoded

FORMAT, VERSION = "minigrad checkpoint", 2
Generator = np.random.Generator | np.random.RandomState


def _generators(model: Any, rng: Generator | None) -> dict[str, Any]:
    found = members(model, GENERATORS, all_parts)
    return {f"model.{name}": g for name, g in found.items()} | ({"rng": rng} if rng else {})


def _entry_for(name: str, t: Tensor) -> str:
    return f"{'model' if t.is_parameter else 'constant' if is_given(t) else 'computed'}/{name}"


def _names_of(optimizer: Optimizer, model: Any) -> list[str | None]:
    """What the model calls each parameter of the optimizer."""
    names = {t: name for name, t in tensors_of(model).items()}
    return [names.get(p) for p in optimizer.params]


def _require_same_parameters(saved_names: list[str | None], names: list[str | None]) -> None:
    """The counts differ where the saved optimizer was without the parameters that are frozen here."""
    if len(saved_names) == len(names):
        for saved, here in zip(saved_names, names):
            if saved not in (None, here):
                raise ValueError(f"its optimizer has {saved} where this one has {here or 'another tensor'}")


def _require_one_optimizer(optimizer: object) -> None:
    if isinstance(optimizer, list | tuple | dict):
        raise TypeError("a checkpoint holds one optimizer; give each model and its optimizer a file of their own")


def save(
    path: str | os.PathLike[str],
    model: Any,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    rng: Generator | None = None,
) -> None:
    """Write a model, or a dict or list of tensors, with all that resuming needs. A crash keeps the old file."""
    tensors = tensors_of(model)
    if (
        not isinstance(path, str | os.PathLike)
        or not (tensors or state_of(model))
        or isinstance(model, Tensor | np.ndarray)
    ):
        raise TypeError("save takes a path and then a Module, or a dict or list of tensors: mg.save('run.npz', model)")
    _require_one_optimizer(optimizer)
    names = Counter(entry.name for entry in entries(model, all_parts))
    if max(names.values()) > 1:
        raise ValueError(f"save cannot keep two things under the one name {names.most_common(1)[0][0]!r}")
    arrays = {_entry_for(name, t): t.data for name, t in tensors.items()}
    plain: dict[int, tuple[int, Array]] = {}
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    header["data"] = {name: encoded(item, plain) for name, item in data_in(model, [optimizer, schedule]).items()}
    header["random"] = {name: encoded(random_state(g), plain) for name, g in _generators(model, rng).items()}
    arrays |= {f"array/{number}": array for number, array in plain.values()}
    if optimizer is not None:
        header["optimizer"] = optimizer.state_dict() | {"names": _names_of(optimizer, model)}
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


def _from_version_1(header: dict[str, Any], arrays: dict[str, Any], optimizer: Optimizer | None) -> None:
    """Arrays went by name, random states were bare JSON, and a group's own `amsgrad` or `centered` had no moment."""
    header["data"] = {name: {"array": name} for name in _under("array/", arrays)}
    header["random"] = {name: encoded(state, {}) for name, state in header["random"].items()}
    groups = header.get("optimizer", {}).get("groups", [])
    by_parameter = [group for group in groups for _ in range(group["params"])]
    for i, group in enumerate(by_parameter):
        for setting, moment in optimizer.optional_moments.items() if optimizer else ():
            if group.get(setting) and f"optimizer/{i}/square" in arrays:
                arrays.setdefault(f"optimizer/{i}/{moment}", np.zeros_like(arrays[f"optimizer/{i}/square"]))


def _restoration(model: Any, header: dict[str, Any], arrays: dict[str, Any]) -> Restoration:
    plain = _under("array/", arrays)
    loose = {name: decoded(code, plain) for name, code in header["data"].items()}
    for name in members(model, Module).keys() & loose.keys():
        if type(loose[name]) is dict:  # A module's state dict was saved in its place.
            loose |= {f"{name}.{key}": value for key, value in loose.pop(name).items()}
    loose |= {name: Tensor(value) for name, value in _under("constant/", arrays).items()}
    loose |= {name: kept_result(value) for name, value in _under("computed/", arrays).items()}
    state, tensors = _under("model/", arrays), members(model, Tensor) | tensors_of(model)
    state |= {name: loose.pop(name) for name in tensors.keys() & loose.keys() if type(loose[name]) is np.ndarray}
    if extra := [name for name in state if name not in tensors]:
        raise ValueError(f"the saved state has values for {extra}, which do not exist here")
    restoration = Restoration(model, state, loose)
    for name, (t, value) in restoration.pairs.items():
        if not np.can_cast(value.dtype, t.dtype):
            raise ValueError(f"{name} is {t.dtype}, which would lose digits of the saved {value.dtype}")
    return restoration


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
    _require_one_optimizer(optimizer)
    generators = _generators(model, rng)
    others: dict[str, Any] = {
        name: x for name, x in (("optimizer", optimizer), ("schedule", schedule)) if x is not None
    }
    try:
        header, arrays = _read(Path(path).expanduser())
        if header["version"] == 1:
            _from_version_1(header, arrays, optimizer)
        restoration = _restoration(model, header, arrays)
        missing = [name for name in others if name not in header]
        if not _under("model/", arrays):  # A state dict has no generators.
            generators = {name: g for name, g in generators.items() if name in header["random"] or name == "rng"}
        if header["version"] == 1:  # It kept only these, and did not look into other objects than modules.
            required = {"rng", *[f"model.{name}" for name in members(model, np.random.Generator)]}
            generators = {name: g for name, g in generators.items() if name in required}
        else:
            missing += [
                name for name, t in tensors_of(model).items() if t.is_parameter and name not in restoration.pairs
            ]
        missing += [name for name in generators if name not in header["random"]]
        if missing:
            raise ValueError(f"it was saved without {' and '.join(missing)}")
        states = {name: decoded(header["random"][name], _under("array/", arrays)) for name in generators}
        if optimizer is not None:
            count = sum(group["params"] for group in header["optimizer"]["groups"])
            header["optimizer"]["state"] = [_under(f"optimizer/{i}/", arrays) for i in range(count)]
        for name, other in others.items():
            other.check_state_dict(header[name])
        if optimizer is not None and header["version"] > 1:
            _require_same_parameters(header["optimizer"]["names"], _names_of(optimizer, model))
        for name, g in generators.items():
            set_random_state(copy.deepcopy(g), states[name])
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    for t, _ in restoration.pairs.values():
        t.grad = None
    restoration.carry_out()
    for name, other in others.items():
        other.load_state_dict(header[name])
    for name, g in generators.items():
        set_random_state(g, states[name])
