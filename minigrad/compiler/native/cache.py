"""The machine code that is kept on disk. Each file begins with a checksum, and a damaged one is made again."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

MAX_BYTES = 64 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = sha256().digest_size


def _folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "minigrad")
    return Path(os.environ.get("MINIGRAD_CACHE") or default).expanduser()


def _checksum(path: Path, code: bytes) -> bytes:
    return sha256(path.name.encode() + code).digest()


def _prune(folder: Path) -> None:
    """Delete the files that were used longest ago, down to the limit."""
    files = sorted((path.stat().st_atime, path.stat().st_size, path) for path in folder.glob(f"*{_SUFFIX}"))
    excess = sum(size for _, size, _ in files) - MAX_BYTES
    for _, size, path in files:
        if excess > 0:
            path.unlink(missing_ok=True)
            excess -= size


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """`make()`, or what it gave for this key before. A folder that cannot be used only costs time."""
    path = _folder() / (sha256(key.encode()).hexdigest()[:40] + _SUFFIX)
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_CHECKSUM_BYTES] == _checksum(path, content[_CHECKSUM_BYTES:]):
            return content[_CHECKSUM_BYTES:]
    code = make()
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = path.with_stem(uuid.uuid4().hex)
        draft.write_bytes(_checksum(path, code) + code)
        draft.replace(path)
        _prune(path.parent)
    return code
