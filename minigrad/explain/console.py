"""Text for a console that may not have all of Unicode."""

import re
import sys

_PLAINLY = str.maketrans(
    {"∂": "d", "−": "-", "×": "*", "·": "*", "⊙": "*", "…": "...", "∞": "inf", "≤": "<=", "≥": ">=", "≠": "!="}
    | {"σ": "sigmoid", "Σ": "sum ", "Φ": "Phi", "φ": "phi", "ᵀ": ".T", "’": "'"}
)
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"


def printable(text: str) -> str:
    """In ASCII's signs if the standard output cannot encode ours, as when Windows redirects it to a file."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if "∂−ᵀ".encode(encoding, "replace").decode(encoding) != "∂−ᵀ":
        lowered = str.maketrans(_RAISED, "0123456789-")
        text = re.sub(f"[{_RAISED}]+", lambda power: "^" + power[0].translate(lowered), text).translate(_PLAINLY)
    return text.encode(encoding, "backslashreplace").decode(encoding)
