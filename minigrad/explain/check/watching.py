"""Watching the user's `analytic` run, statement by statement, and running it again with one statement changed.

For as long as the checker looks for a fault, each function that `analytic` calls runs a copy of its own code in which
every assignment, returned value and loop's header goes through a `Hook`.
"""

import ast
import io
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from functools import lru_cache, partial
from types import CodeType, FrameType

import numpy as np

from ...core.op import Array, Value
from ..names.arrays import fingerprint
from ..names.source import Source
from .events import Event, Statement, as_numbers, evaluated, is_a_read, name_of, reads_in, whole_target
from .rewriting import Rewriter, rewritten

_MOST_BYTES = 1 << 28  # Of the values of one run.
_CONTAINERS = (ast.Tuple, ast.List, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp)
OWN, FORCED = "_minigrad_own", "_minigrad_forced"
Replacement = Callable[[dict[str, Value]], Value]  # From the variables at hand to a statement's value.


class Unwatchable(Exception):
    pass


class Hook:
    """The changed code calls `before`, then `instead` if that says so or else its own statement, and then `after`."""

    def __init__(self, watch: Watch, statement: Statement) -> None:
        self.watch, self.statement = watch, statement
        self.replacement: Replacement | None = None

    def before(self) -> bool:
        self.watch.count_step()
        if self.watch.is_recording:
            self.watch.begin(self.statement, _scope_of(sys._getframe(1)))
        return self.replacement is not None

    def instead(self) -> Value:
        assert self.replacement is not None
        return self.replacement(_scope_of(sys._getframe(1)))

    def after(self, value: Value = None) -> Value:
        if self.watch.is_recording:
            self.watch.end(self.statement, value, _scope_of(sys._getframe(1)))
        return value


def _scope_of(frame: FrameType) -> dict[str, Value]:
    return {**frame.f_globals, **frame.f_locals}


class _Hooked(Rewriter):
    def __init__(self, watch: Watch, source: Source, filename: str) -> None:
        super().__init__(source, filename)
        self.watch, self.originals = watch, dict(zip(ast.walk(self.tree), ast.walk(source.tree)))

    def _hook_for(self, node: ast.AST) -> Callable[..., ast.expr]:
        original = self.originals[node]
        assert isinstance(original, ast.Assign | ast.AugAssign | ast.expr)
        statement = Statement(original, self.source, self.filename)
        self.watch.hooks[statement] = Hook(self.watch, statement)
        return partial(self.call, self.watch.hooks[statement])

    def _watched(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Tuple | ast.List):
            node.elts = [self._watched(part) for part in node.elts]
        elif isinstance(node, ast.Dict):
            node.values = [self._watched(part) for part in node.values]
        elif isinstance(node, ast.DictComp):
            node.value = node.value and self._watched(node.value)
        elif isinstance(node, ast.ListComp | ast.GeneratorExp):
            node.elt = self._watched(node.elt)
        elif not isinstance(node, ast.Starred | ast.Lambda):
            call = self._hook_for(node)
            return ast.copy_location(call("after", ast.IfExp(call("before"), call("instead"), self.visit(node))), node)
        return node if isinstance(node, _CONTAINERS) else self.visit(node)

    def visit_Assign(self, node: ast.Assign | ast.AugAssign) -> ast.AST | list[ast.stmt]:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        has_only_names = all(isinstance(part, ast.Name) for part in getattr(targets[0], "elts", targets))
        if len(targets) > 1 or isinstance(node.value, _CONTAINERS) or not (has_only_names or is_a_read(targets[0])):
            node.value = self._watched(node.value)
            return node
        call = self._hook_for(node)
        instead = ast.Assign([targets[0]], call("instead")) if has_only_names else ast.Expr(call("instead"))
        node.value = self.visit(node.value)
        return [
            ast.copy_location(part, node)
            for part in (ast.If(call("before"), [instead], [node]), ast.Expr(call("after")))
        ]

    visit_AugAssign = visit_Assign

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and self._watched(node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.body = self._watched(node.body)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        call = node.value
        if isinstance(call, ast.Call) and getattr(call.func, "attr", None) in ("append", "insert") and call.args:
            call.args[-1] = self._watched(call.args[-1])
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        header, node.iter = node.iter, ast.Constant(None)
        self.generic_visit(node)
        node.iter = self._watched(header)
        return node


class Watch:
    """`run` calls `analytic`. After a recorded run, `events` has all that it computed, in order."""

    def __init__(self, run: Callable[[], Value]) -> None:
        self._run = run
        self.hooks: dict[Statement, Hook] = {}
        self.is_recording = False
        self.events: list[Event] = []
        self.open: list[Event] = []  # The statements that have begun and not ended, the innermost last.
        self._makers: dict[object, Event] = {}
        self._steps, self._most_steps, self._bytes = 0, float("inf"), 0

    def installed(self) -> AbstractContextManager[None]:
        return rewritten(self.run, partial(_Hooked, self))

    def run(self, record: bool = False, changed: Statement | None = None, by: Replacement | None = None) -> Value:
        """What `analytic` returns, or the error that it raises."""
        self.is_recording, self._steps = record, 0
        if record:
            self.events, self.open, self._makers, self._bytes = [], [], {}, 0
        if changed is not None:
            self.hooks[changed].replacement = by
        try:
            with redirect_stdout(io.StringIO()):
                result = self._run()
        except Exception as error:  # A changed statement may fail in any way.
            result = error
        finally:
            if changed is not None:
                self.hooks[changed].replacement = None
        if record and changed is None:
            self._most_steps = 100 * self._steps + 1000
        return result

    def statements_of(self, loss: Callable[[], Value]) -> set[Statement]:
        """Those that the loss goes through as well, until it has its value."""
        own, self._run = self._run, loss
        value = as_numbers(self.run(record=True))
        self._run, self._most_steps = own, float("inf")
        ends = (i for i, event in enumerate(self.events, 1) if value is not None and np.array_equal(event.value, value))
        return {event.statement for event in self.events[: next(ends, None)]}

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > self._most_steps:
            raise Unwatchable  # The change has made a loop endless.

    def begin(self, statement: Statement, scope: dict[str, Value]) -> None:
        event = Event(statement, scope, caller=self.open[-1] if self.open else None)
        for read in reads_in(statement.node, scope):
            found = evaluated(read, scope)
            if (value := as_numbers(found)) is not None:
                event.inputs.append(self.maker_of(found) or value)
                event.reads[ast.unparse(read)] = event.inputs[-1]
        event.name = name_of(statement, statement.target and whole_target(statement.target, scope), scope)
        if statement.target is not None:
            event.before = as_numbers(evaluated(whole_target(statement.target, scope), scope))
        self.open.append(event)

    def end(self, statement: Statement, value: Value, scope: dict[str, Value]) -> None:
        while self.open[-1].statement is not statement:  # The user's code has caught an error.
            self.open.pop()
        event = self.open.pop()
        target = statement.target and whole_target(statement.target, scope)
        found = evaluated(target, scope) if target else value
        event.value = as_numbers(found)
        if event.value is not None:
            self._bytes += event.value.nbytes
            if self._bytes > _MOST_BYTES:
                raise Unwatchable
            self._makers[fingerprint(event.value)] = self._makers[id(found), fingerprint(event.value)] = event
            if event.caller and isinstance(statement.node, ast.expr):
                event.caller.inputs.append(event)
        self.events.append(event)

    def maker_of(self, value: Value) -> Event | None:
        """The latest event that made this very array, or else an equal one."""
        numbers = as_numbers(value)
        key = None if numbers is None else fingerprint(numbers)
        return self._makers.get((id(value), key)) or self._makers.get(key)


@lru_cache(64)
def _compiled(text: str, is_expression: bool) -> CodeType:
    return compile(text, "<edit>", "eval" if is_expression else "exec")


def replacement_for(statement: Statement, text: str, forced: Sequence[Array | None] = ()) -> Replacement:
    """What runs `text` in a statement's place. It may use `FORCED` for the next of some values."""
    target = statement.target
    remaining = iter(forced)
    names = [part.id for part in getattr(target, "elts", [target]) if isinstance(part, ast.Name)]

    def run(scope: dict[str, Value]) -> Value:
        # A value that a change brings in is copied, since the user's code may go on to write to it.
        scope[OWN] = lambda x: x.copy() if type(x) is np.ndarray else x
        scope[FORCED] = lambda computed: computed if (x := next(remaining, None)) is None else x.copy()
        result = eval(_compiled(text, is_expression=target is None), scope)
        if not names:
            return result
        return scope[names[0]] if isinstance(target, ast.Name) else [scope[name] for name in names]

    return run
