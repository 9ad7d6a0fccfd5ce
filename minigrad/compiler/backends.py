"""Choosing how a plan runs: whole or by its repeats, in NumPy or natively, and when native code is worth making."""

from functools import partial

from ..core.op import Function
from ..graph.expression import Step, needed
from ..graph.rewriting import simplified
from .entries import with_rows_apart
from .program import Program, program_for
from .repeats import LONG, Pattern, Repeats, is_too_long, repeats_in
from .turns import turn_by_turn

_SMALL = 20_000  # The mean entries of a step, up to which a long program keeps all its values in one arena.
# Rough times in seconds. They are counted, not measured, so that a program runs the same way every time.
_NUMPY_STEP, _NUMPY_ENTRY = 0.7e-6, 0.5e-9
_COMPILING, _COMPILING_STEP = 0.15, 2e-3


def _function_for(native: bool, pattern: Pattern) -> Function:
    return program_for(pattern.inputs, pattern.results, native, is_part=True).compute


def _described(repeats: Repeats, how: str) -> str:
    return f"# The program is {len(repeats.turns):,} turns of {len(repeats.patterns):,} patterns, {how}.\n"


class Plan:
    """What one traced call computes."""

    def __init__(self, inputs: list[Step], results: list[Step]) -> None:
        self.inputs = inputs
        graph = needed(results)
        self.steps = [step for step in graph if not step.is_leaf and not step.is_view]
        self.results = with_rows_apart(graph, results) if len(self.steps) >= LONG else results

    def calls_before_native(self) -> int:
        """After so many, NumPy has taken as long as compiling will. A long program compiles in no more time."""
        if is_too_long(self.steps):
            return 0
        entries = sum(max(x.size for x in (step, *step.operands)) for step in self.steps)
        seconds = _NUMPY_STEP * (len(self.steps) + 1) + _NUMPY_ENTRY * entries
        return int((_COMPILING + _COMPILING_STEP * len(self.steps)) / seconds)

    def program(self, native: bool) -> Program:
        has_many_loops = is_too_long(self.steps) or sum(step.size > 1 for step in self.steps) >= LONG
        if has_many_loops and native and sum(step.size for step in self.steps) <= _SMALL * len(self.steps):
            from .native.sequence import Layouts, in_arena, needs_numpy

            layouts = Layouts()
            repeats = repeats_in(self.inputs, self.results, needs_numpy, layouts.strides)
            if repeats is not None:
                compute = in_arena(repeats, layouts, partial(_function_for, False))
                return Program(compute, _described(repeats, "in native code"))
        elif is_too_long(self.steps):
            repeats = repeats_in(self.inputs, self.results)
            if repeats is not None:
                compute = turn_by_turn(repeats, partial(_function_for, native))
                return Program(compute, _described(repeats, "called from Python"))
        return program_for(self.inputs, simplified(self.results), native and not is_too_long(self.steps))
