"""What `formula` returns."""

from typing import Protocol

from ...core.op import Value
from ...ops.indexing import gather
from ..console import printable
from ..notation import MEANINGS, Text, names_in, steps_in
from .equations import Equation, Equations
from .latex import Latex, latex_name, latex_text

_MOST_RENDERED = 60  # A notebook shows more lines than this as text.


class Printer(Protocol):
    def text(self, text: str) -> None: ...


def _aligned(rows: list[str]) -> str:
    if len(rows) == 1:
        return rows[0].replace(" &=", " =", 1)
    return "\\begin{aligned}" + " \\\\ ".join(rows) + "\\end{aligned}"


def as_text(equation: Equation, equations: Equations, write: Text) -> str:
    text = " = ".join(dict.fromkeys([write(equations.left_side(equation)), *map(write, equation.forms)]))
    rounds = equation.rounds
    return f"{text}, for {equations.counter.text} = {rounds[0]} to {rounds[-1]}" if rounds and len(rounds) > 1 else text


def _as_latex(equation: Equation, equations: Equations, write: Latex, left: str | None = None) -> str:
    row = f"{left or write(equations.left_side(equation))} &= " + " = ".join(dict.fromkeys(map(write, equation.forms)))
    rounds = equation.rounds
    if rounds and len(rounds) > 1:
        row += rf", \quad {latex_name(equations.counter.text)} = {rounds[0]}, \dots, {rounds[-1]}"
    return row


class Steps(list[str]):
    """The chain rule, a line for each named value. It prints one line below the other, and `latex` is the same."""

    def __init__(self, equations: Equations, loss: str) -> None:
        write = Text()
        super().__init__(as_text(equation, equations, write) for equation in equations.steps)
        self._equations, self._loss = equations, loss

    def __str__(self) -> str:
        return printable("\n".join(self))

    @property
    def latex(self) -> str:
        write = Latex(self._loss)
        return _aligned([_as_latex(equation, self._equations, write) for equation in self._equations.steps])

    def _repr_pretty_(self, printer: Printer, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_latex_(self) -> str | None:
        return f"$\\displaystyle {self.latex}$" if len(self) <= _MOST_RENDERED else None


class Formula:
    """A derivative in symbols.

    `str()` gives the formula with its definitions, `latex` the same for a notebook, and `steps` the chain rule
    line by line. `eval(f.code, f.namespace)` is the derivative. `simplified` is False for plain steps.
    """

    def __init__(self, equations: Equations, loss: str, order: int, simplified: bool) -> None:
        self._equations, self._loss, self._order, self.simplified = equations, loss, order, simplified
        self.expression = Text()(equations.lines[-1].forms[-1])
        self.steps = Steps(equations, loss)
        self.code = ""
        self.namespace: dict[str, Value] = {}

    def _below(self) -> list[Equation]:
        """The nearest to the result comes first."""
        equations = self._equations
        order = {name: i for i, name in enumerate(equations.used)}
        return sorted(equations.lines[-2::-1], key=lambda line: order[line.name]) + equations.definitions[::-1]

    def _notes(self) -> list[str]:
        equations = self._equations
        defined = {equation.name for equation in equations.definitions}
        parts = [part for line in equations.lines + equations.definitions for part in steps_in(line.forms[-1])]
        earlier = {
            names_in(x)[0] for x in parts if x.op is gather and names_in(x) and "-" in Text().key(x.args[1], x.args[2:])
        }
        notes = []
        for name in equations.used:
            if name.note and name not in defined:
                notes.append(f"{name.text}{f'[{equations.counter.text}]' if name.is_family else ''} is {name.note}")
            if name.before is not None and name in earlier:
                notes.append(f"{name.text}[{name.before}] is the value that these rounds start from")
        ops = {part.op for part in parts}
        return notes + [meaning for op, meaning in MEANINGS.items() if op in ops]

    def __str__(self) -> str:
        write, wrt = Text(), self._equations.lines[-1].name.of
        below = [as_text(equation, self._equations, write) for equation in self._below()] + self._notes()
        rows = [(f"d²{self._loss}/d{wrt}²" if self._order == 2 else f"d{self._loss}/d{wrt}") + f" = {self.expression}"]
        rows += [("        " if i else "  where ") + row for i, row in enumerate(below)]
        return printable("\n".join(rows + [f"  using that {fact}" for fact in self._equations.facts]))

    __repr__ = __str__

    @property
    def latex(self) -> str:
        equations, write = self._equations, Latex(self._loss)
        result, left = equations.lines[-1], None
        if self._order == 2:
            left = rf"\frac{{\partial^2 {latex_name(self._loss)}}}{{\partial {{{latex_name(result.name.of or '')}}}^2}}"
        rows = [
            _as_latex(result, equations, write, left),
            *[_as_latex(line, equations, write) for line in self._below()],
        ]
        rows += [f"&{latex_text(note)}" for note in self._notes()]
        return _aligned(rows + [f"&{latex_text('using that ' + fact)}" for fact in equations.facts])

    def _repr_latex_(self) -> str | None:
        return f"$\\displaystyle {self.latex}$" if len(self._equations.lines) <= _MOST_RENDERED else None
