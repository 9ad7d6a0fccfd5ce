"""A derivation's lines as equations that can be written, and as a program that computes them."""

from dataclasses import dataclass, field
from itertools import groupby

from ...core.op import Shape, Value
from ...ops.indexing import ARRAY, gather
from ..names.name import Name
from ..notation import names_in, step, symbol
from .axes import Layout, layout_of
from .code import Code
from .derivation import Derivation, Line, runs_of
from .layout import Arranger
from .polynomial import Polynomial


@dataclass(eq=False)
class Equation:
    """A name and its equal forms, the last the simplest. For a family, it holds in these rounds."""

    name: Name
    forms: list[Value]
    rounds: range | None = None


@dataclass
class Equations:
    """`lines` are in the order in which they are computed, with the result last."""

    lines: list[Equation]
    steps: list[Equation]
    definitions: list[Equation]
    counter: Name = field(default_factory=lambda: Name("t"))
    facts: list[str] = field(default_factory=list)
    schedule: list[tuple[Equation, int | None]] = field(default_factory=list)  # Each line in each of its rounds.

    def __post_init__(self) -> None:
        """Keep only the lines and definitions that the result depends on."""
        by_name: dict[Name, list[Equation]] = {}
        for equation in self.lines + self.definitions:
            by_name.setdefault(equation.name, []).append(equation)
        self.used = {self.lines[-1].name: None}
        pending = [self.lines[-1]]
        for equation in pending:
            for name in names_in(equation.forms[-1]):
                if name not in self.used:
                    self.used[name] = None
                    pending += by_name.get(name, [])
        self.schedule = self.schedule or [(line, None) for line in self.lines]
        self.schedule = [(line, now) for line, now in self.schedule if line.name in self.used]
        self.lines = [line for line in self.lines if line.name in self.used]
        self.definitions = [line for line in self.definitions if line.name in self.used]

    def left_side(self, equation: Equation) -> Value:
        name, rounds = equation.name, equation.rounds
        if not name.is_family:
            return symbol(name)
        at = rounds[0] if rounds and len(rounds) == 1 else symbol(self.counter)
        return step(gather, symbol(name), (ARRAY,), at, shape=name.shape)

    def as_code(self, code: Code) -> str:
        """One expression. A family is a dict, which a comprehension fills round by round."""
        *earlier, (result, _) = self.schedule
        families = dict.fromkeys(line.name for line, _ in earlier if line.name.is_family)
        parts = [f"{code(symbol(name))} := {{}}" for name in families]
        rounds = [(now, tuple(line for line, _ in group)) for now, group in groupby(earlier, lambda pair: pair[1])]
        for (lines, _), group in groupby(enumerate(rounds), lambda pair: (pair[1][1], pair[0] + (pair[1][0] or 0))):
            numbers = [now for _, (now, _) in group]
            if numbers[0] is None or numbers[-1] is None:
                parts += [f"{code(symbol(line.name))} := {code(line.forms[-1])}" for line in lines]
                continue
            t = code(symbol(self.counter))
            updates = [f"{code(symbol(line.name))}.update({{{t}: {code(line.forms[-1])}}})" for line in lines]
            parts.append(f"[({', '.join(updates)}) for {t} in range({numbers[0]}, {numbers[-1] - 1}, -1)]")
        return f"({', '.join(parts)}, {code(result.forms[-1])})[-1]" if parts else code(result.forms[-1])


def _layouts(derivation: Derivation, shape: Shape, is_result: bool) -> list[Layout]:
    """The result may have fewer or more axes of length 1 than its array, if it is then shorter."""
    own = layout_of(shape[len(derivation.rows) :])
    if not is_result:
        return [(*derivation.rows, *own)]
    indexes = (*derivation.rows, *filter(None, own))
    if not indexes:
        return [(), (None,), (None, None)]
    if not derivation.rows:
        return [own]
    return [indexes, (*indexes, None), (None, *indexes)] if len(indexes) == 1 else [indexes]


def equations_of(derivation: Derivation) -> Equations:
    arranger, simplifier = Arranger(derivation.lowering, derivation.simplifier), derivation.simplifier
    arranger.entries.counter = derivation.counter
    result = derivation.lines[-1][0]

    def written(p: Polynomial, line: Line, rounds: range | None, is_whole: bool) -> Value:
        p = derivation.algebra.shifted(p, rounds[0], True) if rounds and len(rounds) == 1 else p
        layouts = _layouts(derivation, line.name.shape, line is result)
        return arranger.cheapest(
            arranger.full(p, layout) if is_whole else arranger.loose(p, layout) for layout in layouts
        )

    rounds_of: dict[Line, dict[int, None]] = {}
    for line, now in derivation.lines:
        rounds_of.setdefault(line, {}).update({} if now is None else {now: None})
    lines, steps = [], []
    in_round: dict[tuple[Line, int | None], Equation] = {}
    for line, numbers in rounds_of.items():
        stretches: list[range | None] = [run for _, run in runs_of(numbers)]
        for rounds in stretches or [None]:
            forms = [written(line.chained, line, rounds, line.is_cut)]
            slack = 4 if any(name.of for name in names_in(forms[0])) else -3
            if line.is_cut or simplifier.cost(line.closed) <= simplifier.cost(line.chained) + slack:
                forms.append(written(line.closed, line, rounds, line.is_cut))
            steps.append(Equation(line.name, forms, rounds))
            if line.is_cut:
                lines.append(Equation(line.name, forms[-1:], rounds))
                in_round |= {(line, now): lines[-1] for now in rounds or (None,)}
    schedule = [(in_round[line, now], now) for line, now in derivation.lines if line.is_cut]
    definitions = [
        Equation(name, [arranger.full(meaning, layout_of(name.shape))])
        for name, meaning in derivation.forward.definitions.items()
    ]
    return Equations(lines, steps, definitions, derivation.counter, list(derivation.algebra.facts), schedule)
