"""Expression trees, and the four ways to write one: as text, as code, on a picture and in LaTeX."""

import keyword
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from ..core.op import OPS, Op, Value
from ..ops.indexing import ARRAY, scatter
from ..ops.selection import absolute


class Name(NamedTuple):
    text: str
    ndim: int = 0
    of: str | None = None  # For a gradient such as dz, the name of what it is the gradient for.


class Term(NamedTuple):
    """An op applied to terms, names, numbers and settings. `ndim` is that of the result."""

    op: Op
    args: tuple[Any, ...]
    ndim: int = 0


def size(term: Value) -> int:
    return 1 + sum(size(arg) for arg in term.args if type(arg) in (Term, Name)) if type(term) is Term else 1


def names_in(term: Value) -> list[Name]:
    return (
        [name for arg in term.args for name in names_in(arg)] if type(term) is Term else [term] * (type(term) is Name)
    )


def ndim_of(term: Value) -> int:
    return getattr(term, "ndim", 0)


COMPARE, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)
COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
Written = tuple[str, int]  # Text, and how tightly it binds.


class Text:
    """NumPy's notation, without the `np.`."""

    minus, times, matmul = "-", " * ", " @ "
    comparisons = COMPARISONS

    def __call__(self, term: Value, binding: int = COMPARE) -> str:
        text, own = self.write(term)
        return text if own >= binding else self.bracket(text)

    def bracket(self, text: str) -> str:
        return f"({text})"

    def name(self, name: Name) -> str:
        return name.text

    def number(self, x: float) -> str:
        return f"{x:.6g}" if abs(x) >= 1e15 or x != x or x % 1 else str(int(x))

    def write(self, term: Value) -> Written:
        if type(term) is Name:
            return self.name(term), ATOM
        if isinstance(term, int | float | np.number) and not isinstance(term, bool):
            return (self.minus + self.number(-term), SIGN) if term < 0 else (self.number(term), ATOM)  # type: ignore[arg-type]
        if type(term) is not Term:
            return self.setting(term), ATOM
        name = term.op.name if term.op.is_builtin else ""
        if name in COMPARISONS:
            return f"{self(term.args[0], SUM)} {self.comparisons[name]} {self(term.args[1], SUM)}", COMPARE
        if method := getattr(self, f"_{name}", None):
            return method(*term.args) or self.call(term)
        return self.call(term)

    def setting(self, value: Value) -> str:
        return str(value)

    def function(self, op: Op) -> str:
        return "abs" if op is absolute else op.name

    def call(self, term: Term) -> Written:
        args = [self(arg) for arg in term.args]
        if term.op.kind in ("reduction", "along"):
            x, axis, keepdims = *term.args[:2], any(term.args[2:])
            implied = len(axis) == ndim_of(x) if term.op.kind == "reduction" else axis == (ndim_of(x) - 1,)
            args = args[:1] + [self.setting(f"axis={axis[0] if len(axis) == 1 else axis}")] * (not implied)
            args += [self.setting("keepdims=True")] * bool(keepdims and self.shows_keepdims)
        return self.function(term.op) + self.bracket(", ".join(args)), ATOM

    shows_keepdims = True

    def _add(self, x: Value, y: Value) -> Written:
        return f"{self(x, SUM)} + {self(y, SUM)}", SUM

    def _subtract(self, x: Value, y: Value) -> Written:
        return f"{self(x, SUM)} {self.minus} {self(y, PRODUCT)}", SUM

    def _negative(self, x: Value) -> Written:
        return self.minus + self(x, PRODUCT), PRODUCT

    def _multiply(self, x: Value, y: Value) -> Written:
        # A number may go in front of a matrix product without brackets, but an array may not.
        left = self(x, SIGN if _is(x, "matmul") and ndim_of(y) else PRODUCT)
        return left + self.times + self(y, PRODUCT if _is(y, "matmul") and not ndim_of(x) else SIGN), PRODUCT

    def _gate(self, x: Value, mask: Value) -> Written | None:
        return self._multiply(mask, x)

    def _divide(self, x: Value, y: Value) -> Written:
        return f"{self(x, PRODUCT)} / {self(y, SIGN)}", PRODUCT

    def _matmul(self, x: Value, y: Value) -> Written:
        return self(x, PRODUCT if _is(x, "matmul") else SIGN) + self.matmul + self(y, SIGN), PRODUCT

    def _power(self, x: Value, y: Value) -> Written:
        return f"{self(x, ATOM)}**{self(y, SIGN)}", POWER

    def _square(self, x: Value) -> Written:
        return self._power(x, 2)

    def _positive(self, x: Value) -> Written:
        return self.write(x)

    _detach = _positive

    def _stored(self, x: Value, order: tuple[int, ...]) -> Written:
        return self.write(x)

    def _transpose(self, x: Value, order: tuple[int, ...]) -> Written | None:
        return (self(x, ATOM) + ".T", ATOM) if order == (1, 0) else None

    def _index(self, x: Value, key: tuple[Any, ...], *arrays: Value) -> Written:
        return self(x, ATOM) + self.key(key, arrays), ATOM

    def _scatter(self, x: Value, shape: Value, key: tuple[Any, ...], *arrays: Value) -> Written | None:
        return f"{self.function(scatter)}({self(x)}, {self.setting('at=')}{self.key(key, arrays)})", ATOM

    def key(self, key: tuple[Any, ...], arrays: tuple[Value, ...]) -> str:
        remaining = iter(arrays)

        def part(p: Any) -> str:
            if type(p) is slice:
                return ":".join("" if end is None else str(end) for end in (p.start, p.stop, p.step)).removesuffix(":")
            return self(next(remaining)) if p == ARRAY else "..." if p is ... else str(p)

        return f"[{', '.join(map(part, key)) or '()'}]"


def _is(term: Value, name: str) -> bool:
    return type(term) is Term and term.op is OPS[name]


class Code(Text):
    """Python that runs in `namespace`. Whatever a user called something, it gets a fresh, valid identifier."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"np": np}
        self._identifiers: dict[object, str] = {}
        self._taken = {"np", "slice", "Ellipsis"}

    def identifier(self, key: object, wanted: str) -> str:
        if key not in self._identifiers:
            base = re.sub(r"\W", "_", unicodedata.normalize("NFKC", wanted))
            base = base if base.isidentifier() and not keyword.iskeyword(base) and not base.startswith("__") else "v"
            chosen = base if base not in self._taken else f"{base}_{len(self._taken)}"
            while chosen in self._taken:
                chosen += "_"
            self._taken.add(chosen)
            self._identifiers[key] = chosen
        return self._identifiers[key]

    def name(self, name: Name) -> str:
        return self.identifier(name, name.text)

    def number(self, x: float) -> str:
        return repr(x.item() if isinstance(x, np.generic) else x) if np.isfinite(float(x)) else f"np.{x}"

    def setting(self, value: Value) -> str:
        if value is None or isinstance(value, bool | tuple | str):
            return str(value)
        self.namespace[name := self.identifier(id(value), "setting")] = value
        return name

    def write(self, term: Value) -> Written:
        # People read a shorthand for these two, but code calls the op itself.
        return self.call(term) if _is(term, "gate") or _is(term, "scatter") else super().write(term)

    def call(self, term: Term) -> Written:
        op = term.op
        if op.is_builtin and (op.kind in ("elementwise", "reduction") and hasattr(np, op.name)) and op.name != "astype":
            return "np." + super().call(term)[0], ATOM
        self.namespace[name := self.identifier(op, op.name)] = op.forward
        args = [
            f"np.asarray({self(a)})"
            if i == 0 and type(a) in (int, float) and op.name not in ("stack", "concatenate")
            else self(a)
            for i, a in enumerate(term.args)
        ]
        return f"{name}({', '.join(args)})", ATOM


_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


class Board(Text):
    """As on a blackboard, in plain Unicode: 3(a + bc)."""

    minus, matmul = "−", " @ "
    comparisons = COMPARISONS | {"less_equal": "≤", "greater_equal": "≥", "equal": "=", "not_equal": "≠"}
    shows_keepdims = False

    def number(self, x: float) -> str:
        return (
            (f"{x:.4g}" if abs(x) >= 1e7 or x != x or x % 1 else str(int(x))).replace("inf", "∞").replace("nan", "NaN")
        )

    def function(self, op: Op) -> str:
        return op.symbol or op.name

    def _multiply(self, x: Value, y: Value) -> Written:
        left = self(x, SIGN if _is(x, "divide") or _is(x, "matmul") and ndim_of(y) else PRODUCT)
        right = self(y, PRODUCT if _is(y, "matmul") and not ndim_of(x) else POWER)
        is_plain_number = isinstance(x, int | float) and left[-1].isdigit() and "e" not in left
        side_by_side = (is_plain_number or self._is_compact(x)) and self._is_compact(y)
        if min(ndim_of(x), ndim_of(y)) > 0 and max(ndim_of(x), ndim_of(y)) > 1:
            return f"{left} ⊙ {right}", PRODUCT  # Matrices side by side would read as a matrix product.
        return left + ("" if side_by_side else " · ") + right, PRODUCT

    def _is_compact(self, term: Value) -> bool:
        """Whether a factor can stand right beside another: a letter, a bracket, or a power or product of these."""
        if type(term) is not Term:
            return type(term) is Name and len(term.text) == 1 and term.text.isalpha()
        if _is(term, "multiply"):
            return not re.search("[·⊙]", self(term))
        raised = _is(term, "power") and self(term)[-1] in "⁰¹²³⁴⁵⁶⁷⁸⁹" or _is(term, "square") or _is(term, "negative")
        return self._is_compact(term.args[0]) if raised else self.write(term)[1] < PRODUCT

    def _power(self, x: Value, y: Value) -> Written:
        whole = isinstance(y, int | float) and abs(y) < 100 and y == int(y)
        return self(x, ATOM) + (str(int(y)).translate(_SUPERSCRIPTS) if whole else "^" + self(y, ATOM)), POWER

    def _transpose(self, x: Value, order: tuple[int, ...]) -> Written | None:
        return (self(x, ATOM) + "ᵀ", POWER) if order == (1, 0) else None

    def _astype(self, x: Value, dtype: Value) -> Written:
        return self.write(x)


_GREEK = """alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega
    Gamma Delta Theta Lambda Sigma Phi Psi Omega"""
_LETTERS = {word: f"\\{word} " for word in _GREEK.split()}
_LETTERS |= {
    unicodedata.lookup(f"GREEK {'SMALL' if w.islower() else 'CAPITAL'} LETTER {w.replace('mbda', 'mda')}"): t
    for w, t in _LETTERS.items()
}
_LETTERS |= dict.fromkeys(("lam", "lambd", "lambda_", "lmbda"), "\\lambda ") | {"eps": "\\epsilon "}
_SPECIAL = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"\lt ", ">": r"\gt ", "|": r"\vert "}
_SPECIAL |= {c: "\\" + c for c in "{}$&#%_"}


def latex_text(text: str) -> str:
    """Any text, shown as typed. Special characters go in math mode, where every renderer reads their escapes."""
    parts = re.split(r"([\\^~<>|{}$&#%_])", "".join(c for c in text if c.isprintable()))
    return "{" + "".join(_SPECIAL.get(part) or rf"\text{{{part}}}" for part in parts if part) + "}"


def latex_name(text: str) -> str:
    if text in _LETTERS or re.fullmatch("[A-Za-z]", text):
        return _LETTERS.get(text, text)
    if match := re.fullmatch(r"([A-Za-z]+?)_?hat", text):
        return rf"\hat{{{latex_name(match[1])}}}"
    match = re.fullmatch(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))", text)
    if match and (len(match[1]) == 1 or match[1] in _LETTERS):
        return f"{latex_name(match[1])}_{{{match[2] or latex_name(match[3])}}}"
    return latex_text(text)


class Latex(Text):
    matmul = r"\,"
    comparisons = COMPARISONS | {"less_equal": r"\le", "greater_equal": r"\ge", "equal": "=", "not_equal": r"\ne"}
    shows_keepdims = False

    def __init__(self, loss: str) -> None:
        self.loss = loss

    def bracket(self, text: str) -> str:
        return rf"\left({text}\right)"

    def name(self, name: Name) -> str:
        if name.of is None:
            return latex_name(name.text)
        return rf"\frac{{\partial {latex_name(self.loss)}}}{{\partial {latex_name(name.of)}}}"

    def number(self, x: float) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", super().number(x)).replace("inf", r"\infty ")

    def setting(self, value: Value) -> str:
        return latex_text(str(value))

    def function(self, op: Op) -> str:
        return op.latex or latex_text(super().function(op))

    def _multiply(self, x: Value, y: Value) -> Written:
        entrywise = ndim_of(x) and ndim_of(y)
        left = self(x, SIGN if entrywise and _is(x, "matmul") else PRODUCT)
        right = self(y, PRODUCT if _is(y, "matmul") and not entrywise else POWER)
        return left + (r" \odot " if entrywise else r" \cdot " if right[0].isdigit() else r"\,") + right, PRODUCT

    def _divide(self, x: Value, y: Value) -> Written:
        if ndim_of(x) and not ndim_of(y) and size(x) > 3:
            top, x = x.args if _is(x, "multiply") and not ndim_of(x.args[0]) else (1, x)
            return rf"\frac{{{self(top)}}}{{{self(y)}}}\," + self(
                x, SIGN if self(x).startswith("-") else PRODUCT
            ), PRODUCT
        return rf"\frac{{{self(x)}}}{{{self(y)}}}", POWER

    def _power(self, x: Value, y: Value) -> Written:
        return f"{{{self(x, ATOM)}}}^{{{self(y)}}}", POWER

    def _sqrt(self, x: Value) -> Written:
        return rf"\sqrt{{{self(x)}}}", POWER

    def _transpose(self, x: Value, order: tuple[int, ...]) -> Written | None:
        return (rf"{{{self(x, ATOM)}}}^{{\top}}", POWER) if order == (1, 0) else None
