"""Writing a function in LLVM's language, with Python's operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from . import vector_math

type DType = np.dtype[np.generic]
type Operand = Lanes | float
type Index = Lanes | int
BOOL, INT = np.dtype(bool), np.dtype(np.int64)
_UNROLLED = 4  # A loop of up to this many turns may be written out.


def type_name(dtype: DType, width: int = 1) -> str:
    entry = {"d": "double", "f": "float", "?": "i1"}.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return entry if width == 1 else f"<{width} x {entry}>"


class Lanes:
    """A value in the generated code: `width` entries side by side. An operator on it writes one instruction."""

    __slots__ = ("code", "name", "dtype", "width")

    def __init__(self, code: Code, name: str, dtype: DType, width: int = 1) -> None:
        self.code, self.name, self.dtype, self.width = code, name, dtype, width

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _result(self, instruction: str, dtype: DType | None = None) -> Lanes:
        return Lanes(self.code, self.code.emit(instruction), dtype or self.dtype, self.width)

    def like(self, x: Operand) -> Lanes:
        return x if isinstance(x, Lanes) else self.code.constant(x, self.dtype)

    def _pair(self, other: Operand) -> tuple[Lanes, Lanes]:
        other = self.like(other)
        width = max(self.width, other.width)
        return self.spread(width), other.spread(width)

    # Arithmetic

    def _binary(self, for_floats: str, for_integers: str, other: Operand) -> Lanes:
        x, y = self._pair(other)
        name = for_floats + self.code.rounding if x.dtype.kind == "f" else for_integers
        return x._result(f"{name} {x}, {y.name}")

    def __add__(self, other: Operand) -> Lanes:
        return self._binary("fadd", "add", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self._binary("fsub", "sub", other)

    def __mul__(self, other: Operand) -> Lanes:
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self._binary("fdiv", "sdiv", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __and__(self, other: Operand) -> Lanes:
        return self._binary("", "and", other)

    def __or__(self, other: Operand) -> Lanes:
        return self._binary("", "or", other)

    def __invert__(self) -> Lanes:
        return self._binary("", "xor", True)

    def __lshift__(self, other: Operand) -> Lanes:
        return self._binary("", "shl", other)

    def __rshift__(self, other: Operand) -> Lanes:
        return self._binary("", "ashr", other)

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).select(0 - self, self)

    # Comparisons and choices

    def _compare(self, for_floats: str, for_integers: str, other: Operand) -> Lanes:
        x, y = self._pair(other)
        test = f"fcmp {for_floats}" if x.dtype.kind == "f" else f"icmp {for_integers}"
        return x._result(f"{test} {x}, {y.name}", BOOL)

    def __lt__(self, other: Operand) -> Lanes:
        return self._compare("olt", "slt", other)

    def __le__(self, other: Operand) -> Lanes:
        return self._compare("ole", "sle", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self._compare("oge", "sge", other)

    def __eq__(self, other: Operand) -> Lanes:  # type: ignore[override]
        return self._compare("oeq", "eq", other)

    def __ne__(self, other: Operand) -> Lanes:  # type: ignore[override]
        return self._compare("une", "ne", other)

    def select(self, x: Operand, y: Operand) -> Lanes:
        """`np.where(self, x, y)`. One of the two must be lanes."""
        typed = x if isinstance(x, Lanes) else y
        assert isinstance(typed, Lanes)
        sides = [self, typed.like(x), typed.like(y)]
        width = max(side.width for side in sides)
        condition, x, y = (side.spread(width) for side in sides)
        return x._result(f"select {condition}, {x}, {y}")

    # Functions

    def intrinsic(self, name: str, *others: Lanes) -> Lanes:
        """A function that the processor has an instruction for."""
        suffix = f"f{8 * self.dtype.itemsize}" if self.width == 1 else f"v{self.width}f{8 * self.dtype.itemsize}"
        args = [str(x.spread(self.width)) for x in (self, *others)]
        return Lanes(self.code, self.code.call(self.type, f"llvm.{name}.{suffix}", *args), self.dtype, self.width)

    def function(self, name: str, *others: Lanes) -> Lanes:
        """A function of C's mathematics library: from `vector_math` if it is there, and otherwise entry by entry."""
        if name in vector_math.FUNCTIONS:
            return self.code.shared(name, vector_math.FUNCTIONS[name], self)
        width = max(x.width for x in (self, *others))
        args = [x.astype(float).spread(width) for x in (self, *others)]
        results = [self.code.call("double", name, *[str(x.lane(i)) for x in args]) for i in range(width)]
        return side_by_side([Lanes(self.code, result, np.dtype(float)) for result in results]).astype(self.dtype)

    def astype(self, dtype: DTypeLike) -> Lanes:
        old, new = self.dtype, np.dtype(dtype)
        if type_name(old) == type_name(new):
            return Lanes(self.code, self.name, new, self.width)
        if new.kind == "b":
            return self != 0
        if old.kind == new.kind == "f":
            cast = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif "f" in (old.kind, new.kind):
            cast = {"f": "fptosi", "i": "sitofp"}.get(old.kind, "uitofp")
        else:
            cast = "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        return self._result(f"{cast} {self} to {type_name(new, self.width)}", new)

    def view(self, dtype: DTypeLike) -> Lanes:
        """The same bits as another type."""
        return self._result(f"bitcast {self} to {type_name(np.dtype(dtype), self.width)}", np.dtype(dtype))

    # Moving entries between lanes

    def lane(self, i: int) -> Lanes:
        if self.width == 1:
            return self
        return Lanes(self.code, self.code.emit(f"extractelement {self}, i32 {i}"), self.dtype)

    def pick(self, lanes: list[int], filling: float = 0) -> Lanes:
        """These lanes. One past the last stands for `filling`."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        if self.width == 1:
            return side_by_side([self.like(filling) if i else self for i in lanes])
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {i}' for i in lanes)}>"
        name = self.code.emit(f"shufflevector {self}, {self.like(filling).spread(self.width)}, {order}")
        return Lanes(self.code, name, self.dtype, len(lanes))

    def resized(self, width: int) -> Lanes:
        """The first lanes, or these and some more that hold anything."""
        if width == self.width:
            return self
        order = ", ".join(f"i32 {i if i < self.width else 'poison'}" for i in range(width))
        name = self.code.emit(f"shufflevector {self}, {self.type} poison, <{width} x i32> <{order}>")
        return Lanes(self.code, name, self.dtype, width)

    def spread(self, width: int) -> Lanes:
        """One entry in every lane."""
        if self.width == width:
            return self
        if not self.name.startswith("%"):
            return Lanes(self.code, f"splat ({self})", self.dtype, width)
        wide = type_name(self.dtype, width)
        first = self.code.emit(f"insertelement {wide} poison, {self}, i32 0")
        name = self.code.emit(f"shufflevector {wide} {first}, {wide} poison, <{width} x i32> zeroinitializer")
        return Lanes(self.code, name, self.dtype, width)


def side_by_side(entries: list[Lanes]) -> Lanes:
    first, name = entries[0], "poison"
    if len(entries) == 1:
        return first
    for i, entry in enumerate(entries):
        name = first.code.emit(f"insertelement {type_name(first.dtype, len(entries))} {name}, {entry}, i32 {i}")
    return Lanes(first.code, name, first.dtype, len(entries))


class Variable:
    """Lanes that can be given a new value, as in a loop. LLVM keeps them in registers."""

    def __init__(self, first: Lanes) -> None:
        self.width = first.width
        # From one turn of a loop to the next, LLVM would take apart a vector whose width is no power of 2.
        self._like = Lanes(first.code, "", first.dtype, power_of_two(first.width))
        self._address = first.code.on_stack(self._like.type)
        self.set(first)

    def get(self) -> Lanes:
        return self._like._result(f"load {self._like.type}, ptr {self._address}").resized(self.width)

    def set(self, value: Lanes) -> None:
        value.code.do(f"store {value.spread(self.width).resized(self._like.width)}, ptr {self._address}")


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class Module:
    """Functions that are compiled together, by name."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.functions.values())


class Code:
    """One function of a module. Its parameters are given as "type %name"."""

    def __init__(self, module: Module, result: str, name: str, *parameters: str, inlined: bool = False) -> None:
        self.module, self.name = module, name
        how = "alwaysinline" if inlined else "noinline"
        self._head = f"define {'internal ' if inlined else ''}{result} @{name}({', '.join(parameters)}) nounwind {how}"
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._depth = 0  # Of the loops around the next instruction.
        self.rounding = " contract"
        self.rows: Lanes | None = None  # In a job, how many rows the current block has.

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def finish(self, result: str = "void") -> None:
        lines = "\n  ".join([*self._stack, *self._lines, f"ret {result}"])
        self.module.functions[self.name] = f"{self._head} {{\n  {lines}\n}}"

    def on_stack(self, kind: str) -> str:
        name = f"%s{len(self._stack)}"
        self._stack.append(f"{name} = alloca {kind}")
        return name

    def constant(self, value: float, dtype: DTypeLike) -> Lanes:
        number = np.asarray(value).astype(dtype)
        if number.dtype.kind == "f":
            return Lanes(self, f"0x{number.astype(float).view(np.uint64):016X}", number.dtype)
        return Lanes(self, str(int(number)), number.dtype)

    def call(self, result: str, name: str, *args: str) -> str:
        """Call a function of this module, or else one of the process. Each argument is "type value"."""
        if name not in self.module.functions:
            kinds = [arg[: arg.index(">") + 1] if arg.startswith("<") else arg.split()[0] for arg in args]
            self.module.functions[name] = f"declare {result} @{name}({', '.join(kinds)}) nounwind"
        instruction = f"call {result} @{name}({', '.join(args)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.emit(instruction)

    def shared(self, name: str, function: vector_math.Function, x: Lanes) -> Lanes:
        """`function(x)`, written once for each type. On vectors outside a loop it stays a call, to compile sooner."""
        is_inlined = self._depth > 0 or x.width == 1
        name = f"{name}_{x.dtype.name}_{x.width}{'_inlined' if is_inlined else ''}"
        if name not in self.module.functions:
            code = Code(self.module, x.type, name, f"{x.type} %x", inlined=is_inlined)
            code.finish(str(function(Lanes(code, "%x", x.dtype, x.width))))
        return Lanes(self, self.call(x.type, name, str(x)), x.dtype, x.width)

    @contextmanager
    def rounding_each_op(self, is_wanted: bool) -> Iterator[None]:
        """Without this, a product and a sum may be rounded as one."""
        self.rounding = "" if is_wanted else " contract"
        yield
        self.rounding = " contract"

    # Control

    @contextmanager
    def when(self, condition: Lanes) -> Iterator[None]:
        label = f"if{len(self._lines)}"
        self.do(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.do(f"br label %{label}.end\n{label}.end:")

    def leave(self, result: str) -> None:
        """Return from the middle of the function."""
        self.do(f"ret {result}\nunreached{len(self._lines)}:")

    @contextmanager
    def as_long_as(self, condition: Callable[[], Lanes]) -> Iterator[None]:
        label = f"loop{len(self._lines)}"
        self.do(f"br label %{label}\n{label}:")
        with self.when(condition()):
            self._depth += 1
            yield
            self._depth -= 1
            self.do(f"br label %{label}\n{label}.unreached:")

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Lanes]:
        """`for i in range(start, stop, step)`."""
        counter = Variable(start if isinstance(start, Lanes) else self.constant(start, INT))
        with self.as_long_as(lambda: counter.get() < stop):
            yield counter.get()
            counter.set(counter.get() + step)

    def strips(self, length: Index, *sizes: int, unrolls: bool = False) -> Iterator[tuple[Index, int]]:
        """Cut a range into strips of the first size, and yield the start and size of each, inside a loop.

        The rest is one more strip. If only the running code knows the length, it is cut by the other sizes and 1.
        """
        if isinstance(length, Lanes):
            done: Index = 0
            for size in dict.fromkeys((*sizes, 1)):
                end = length / size * size
                with self.loop(done, end, size) as start:
                    yield start, size
                done = end
            return
        size = sizes[0]
        whole = length - length % size
        if whole <= size * (_UNROLLED if unrolls else 1):
            yield from ((first, size) for first in range(0, whole, size))
        else:
            with self.loop(0, whole, size) as start:
                yield start, size
        if whole < length:
            yield whole, length - whole
