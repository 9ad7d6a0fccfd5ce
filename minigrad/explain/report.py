"""What `gradcheck` returns."""

import html
from dataclasses import dataclass
from typing import Any


@dataclass
class Check:
    """The outcome for one array. A gradient that was not given or could not be found is None."""

    name: str
    autograd: Any
    numeric: Any
    analytic: Any
    ok: bool
    verdict: str
    table: list[list[str]]
    formula: str = ""


class Report:
    """True when all the gradients agree. `str()` explains, and `checks` holds the numbers."""

    def __init__(self, checks: list[Check], remark: str) -> None:
        self.checks, self._remark = checks, remark

    def __bool__(self) -> bool:
        return all(check.ok for check in self.checks)

    def __str__(self) -> str:
        failed = [check for check in self.checks if not check.ok]
        headline = "; ".join(f"{check.name}: {check.verdict}" for check in failed[:3])
        lines = [f"gradcheck failed. {headline}" if failed else "gradcheck passed", *filter(None, [self._remark])]
        for check in self.checks:
            widths = [max(map(len, column)) for column in zip(*check.table)]
            lines += ["", f"{check.name}: {'ok' if check.ok else 'FAILED'}, {check.verdict}"]
            lines += ["  " + "   ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in check.table]
            lines += ["  " + line for line in check.formula.splitlines()]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [f"<p><b>gradcheck {'passed' if self else 'failed'}</b> {html.escape(self._remark)}</p>"]
        for check in self.checks:
            rows = [
                "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
                for i, row in enumerate(check.table)
                for tag in ["td" if i else "th"]
            ]
            parts.append(
                f"<p>{'✓' if check.ok else '✗'} <b>{html.escape(check.name)}</b>: {html.escape(check.verdict)}</p>"
            )
            parts.append(f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table><pre>{html.escape(check.formula)}</pre>")
        return "".join(parts)
