"""A formula in LaTeX."""

import re
import unicodedata

from ...core.op import Op, Shape, Value
from ...graph.expression import Step
from ...ops import discrete, linalg
from ...ops.arithmetic import multiply
from ...ops.elementary import sqrt
from ...ops.indexing import ARRAY, Key
from ...ops.products import matmul
from ..names.name import Name
from ..notation import (
    ATOM,
    COMPARE,
    COMPARISONS,
    EYE,
    LISTED,
    ONES,
    OUTER,
    POWER,
    PRODUCT,
    SIGN,
    SUM,
    SYMBOL,
    Text,
    Written,
    is_a,
    ndim_of,
    size,
)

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
    at = r"\,"
    comparisons = COMPARISONS | {
        discrete.less_equal: r"\le",
        discrete.greater_equal: r"\ge",
        discrete.equal: "=",
        discrete.not_equal: r"\ne",
    }
    shows_keepdims = False

    def __init__(self, loss: str) -> None:
        super().__init__()
        self.loss = loss

    def bracket(self, text: str) -> str:
        return rf"\left({text}\right)"

    def name(self, name: Name, subscript: str = "") -> Written:
        text = latex_name(name.text if name.of is None else name.of)
        text = f"{{{text}}}_{{{subscript}}}" if subscript else text
        if name.of is not None:
            return rf"\frac{{\partial {latex_name(self.loss)}}}{{\partial {text}}}", ATOM
        return text, COMPARE if name.is_compound else ATOM

    def number(self, x: float) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", super().number(x)).replace("inf", r"\infty ")

    def setting(self, value: Value) -> str:
        return latex_text(str(value))

    def words(self, text: str) -> str:
        return text if re.fullmatch(r"-?\d+", text) else latex_text(text)

    def function(self, op: Op) -> str:
        return op.latex or latex_text(super().function(op))

    def template(self, pattern: str, args: list[str]) -> str:
        parts = re.split(r"\{(\d)\}", pattern)
        return "".join(args[int(part)] if i % 2 else latex_text(part) for i, part in enumerate(parts))

    def form(self, x: Step) -> Written | None:
        if x.op is sqrt:
            return rf"\sqrt{{{self(x.args[0])}}}", POWER
        if x.op is linalg.inv:
            return self.power(x.args[0], -1)
        if x.op is linalg.solved:
            return self.power(x.args[0], -1)[0] + self.at + self(x.args[1], SIGN), PRODUCT
        if x.op is OUTER:
            return self(x.args[0], SIGN) + self.at + rf"{{{self(x.args[1], ATOM)}}}^{{\top}}", PRODUCT
        if x.op in (EYE, ONES):
            return "I" if x.op is EYE else r"\mathbf{1}", ATOM
        return super().form(x)

    def multiply(self, x: Value, y: Value) -> Written:
        entrywise = ndim_of(x) and ndim_of(y)
        left = self(x, SIGN if entrywise and is_a(x, *_PRODUCTS) else PRODUCT)
        right = self(y, PRODUCT if is_a(y, *_PRODUCTS) and not entrywise else POWER)
        return left + (r" \odot " if entrywise else r" \cdot " if right[0].isdigit() else r"\,") + right, PRODUCT

    def divide(self, x: Value, y: Value) -> Written:
        if ndim_of(x) and not ndim_of(y) and size(x) > 3:
            top, x = x.args if is_a(x, multiply) and not ndim_of(x.args[0]) else (1, x)
            rest = self(x, SIGN if self(x).startswith("-") else PRODUCT)
            return rf"\frac{{{self(top)}}}{{{self(y)}}}\,{rest}", PRODUCT
        return rf"\frac{{{self(x)}}}{{{self(y)}}}", POWER

    def matmul(self, x: Value, y: Value) -> Written:
        """A vector on the left is a row."""
        if ndim_of(x) == 1 and not is_a(x, matmul):
            return rf"{{{self(x, ATOM)}}}^{{\top}}" + self.at + self(y, SIGN), PRODUCT
        return super().matmul(x, y)

    def power(self, x: Value, y: Value) -> Written:
        return f"{{{self(x, ATOM)}}}^{{{self(y)}}}", POWER

    def transpose(self, x: Value, order: Shape) -> Written | None:
        if order != (1, 0):
            return super().transpose(x, order)
        if is_a(x, linalg.inv):
            return rf"{{{self(x.args[0], ATOM)}}}^{{-\top}}", POWER
        return rf"{{{self(x, ATOM)}}}^{{\top}}", POWER

    def index(self, x: Value, key: Key, *arrays: Value) -> Written:
        if is_a(x, SYMBOL) and x.args[0].is_family and key == (ARRAY,):
            return self.name(x.args[0], self(arrays[0]))
        return super().index(x, key, *arrays)

    def listed(self, *entries: Value) -> Written:
        rows = [" & ".join(map(self, row.args)) if is_a(row, LISTED) else self(row) for row in entries]
        return r"\begin{bmatrix}" + r" \\ ".join(rows) + r"\end{bmatrix}", ATOM

    def loop_sum(self, body: Value, counter: Step, rounds: range) -> Written:
        return rf"\sum_{{{self(counter)}={rounds[0]}}}^{{{rounds[-1]}}} {self(body, PRODUCT)}", SUM


_PRODUCTS = (matmul, OUTER, linalg.solved)
