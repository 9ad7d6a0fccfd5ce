"""A gradient uses the data as it was in the forward pass, whatever its owner does to it afterwards."""

import mmap

import numpy as np

from ..core.node import Node
from ..core.op import Array, Value
from ..ops.base import as_array
from ..ops.copies import compact
from ..ops.products import Sparse
from ..ops.threads import for_each
from .notes import Note

SMALL_BYTES = 1 << 18  # A plain array up to this size is copied when recorded; a larger one is checksummed.
_PIECE = 1 << 22
type Checksum = list[int]
CHECKSUMS: Note[list[tuple[Array, Checksum]]] = Note()


def protect(node: Node) -> None:
    """Copy a node's small plain arrays, and have the backward pass check its large ones."""
    args = list(node.args)
    for i, arg in enumerate(args):
        if type(arg) is Sparse:
            for part in (arg.matrix.data, arg.matrix.indices, arg.matrix.indptr):
                _watch(node, part)
        elif type(arg) is np.ndarray and node.parents[i] is None:
            if arg.nbytes <= SMALL_BYTES:
                args[i] = arg.copy("K")
            elif node.op.reads:
                args[i] = arg.view()  # Its owner may give the array itself another shape.
                _watch(node, args[i])
    node.args = args


def _watch(node: Node, array: Array) -> None:
    if not is_frozen(array):
        CHECKSUMS.put(node, [*(CHECKSUMS.of(node) or ()), (array, checksum(array))])


def changed_array(node: Node) -> Array | None:
    """A large plain array that the node's rules need, and that has been written to since it was used."""
    return next((array for array, expected in CHECKSUMS.of(node) or () if checksum(array) != expected), None)


def verify(node: Node) -> None:
    array = changed_array(node)
    if array is not None:
        raise RuntimeError(
            f"an array of shape {array.shape} was changed after {node.op.name} used it, and the gradient needs its "
            "old values; change it after backward(), or wrap it once in mg.tensor(...)"
        )


def checksum(array: Array) -> Checksum:
    """A hash of each piece of the array's memory, on all cores."""
    from xxhash import xxh3_64

    memory = array.ravel("K").view(np.uint8)
    hashes = [0] * -(-len(memory) // _PIECE)

    def fill(i: int) -> None:
        hashes[i] = xxh3_64(memory[i * _PIECE : (i + 1) * _PIECE].data).intdigest()

    for_each(fill, len(hashes))
    return hashes


def is_frozen(array: Array) -> bool:
    """Whether an array is read-only, and so is all that it is a view of. Memory of an unknown owner may change."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return False
        owner = owner.base
    if isinstance(owner, bytes | mmap.mmap):
        return memoryview(owner).readonly
    return owner is None


def freeze(value: Value) -> Array:
    """A node's value as an array that nobody can write to."""
    frozen = np.asarray(value)
    owner: object = frozen
    while isinstance(owner, np.ndarray):
        owner.flags.writeable = False
        owner = owner.base
    return frozen


def own(data: Value) -> Value:
    """A private copy of the data. A single number is kept as a NumPy scalar, which computes faster."""
    array = as_array(data)
    if array.ndim == 0:
        return array[()]
    return compact(array) if is_frozen(array) else array.copy("K")
