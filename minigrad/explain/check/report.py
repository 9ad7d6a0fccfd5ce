"""What `gradcheck` returns."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.op import Array
from ..console import printable
from .finding import Finding


@dataclass
class Check:
    """The outcome for one array. A gradient that was not given or could not be found is None."""

    name: str
    autograd: Array | None
    numeric: Array | None
    analytic: Array | None
    ok: bool
    verdict: str
    table: list[list[str]]
    formula: str = ""


class Report:
    """True when all the gradients agree. `str()` explains, and `checks` holds the numbers.

    `name` and `line` are the variable and the line of the first wrong step in `analytic`, or None. `unchecked` has the
    keys of whatever else it returned that could not be checked.
    """

    def __init__(
        self,
        checks: list[Check],
        remarks: Sequence[str] = (),
        finding: Finding | None = None,
        unchecked: Sequence[str] = (),
        failure: str = "",
    ) -> None:
        self.checks, self.unchecked, self._failure = checks, list(unchecked), failure
        self._finding, self.name, self.line = finding or Finding("")
        self._remarks = [remark for remark in remarks if remark]
        if unchecked:
            self._remarks.append(f"Not checked, since the function has no such gradient: {', '.join(unchecked)}.")

    def __bool__(self) -> bool:
        return not self._failure and all(check.ok for check in self.checks)

    def _headline(self) -> str:
        faults = [self._failure] if self._failure else [f"{c.name}: {c.verdict}" for c in self.checks if not c.ok]
        if faults and self.line is not None and not self._failure:
            return "gradcheck failed"
        return f"gradcheck failed. {'; '.join(faults[:3])}" if faults else "gradcheck passed"

    def __str__(self) -> str:
        lines = [self._headline(), *self._remarks]
        if self._finding:
            lines = [self._finding, "", *lines] if self.line is not None else [*lines, self._finding]
        for check in self.checks:
            widths = [max(map(len, column)) for column in zip(*check.table)]
            lines += ["", f"{check.name}: {'ok' if check.ok else 'FAILED'}, {check.verdict}"]
            lines += ["  " + "   ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in check.table]
            lines += ["  " + line for line in check.formula.splitlines()]
        return printable("\n".join(lines))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [f"<pre>{html.escape(self._finding)}</pre>"] if self._finding else []
        parts.append(f"<p><b>{html.escape(self._headline())}</b> {html.escape(' '.join(self._remarks))}</p>")
        for check in self.checks:
            mark, rows = "✓" if check.ok else "✗", ""
            for i, row in enumerate(check.table):
                tag = "td" if i else "th"
                rows += "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            parts.append(f"<p>{mark} <b>{html.escape(check.name)}</b>: {html.escape(check.verdict)}</p>")
            parts.append(f"<table>{rows}</table><pre>{html.escape(check.formula)}</pre>")
        return "".join(parts)
