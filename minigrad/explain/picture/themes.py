"""The colours of a picture."""

from typing import NamedTuple


class Theme(NamedTuple):
    """Blue for values and orange for gradients differ in every kind of colour blindness; so do their shapes."""

    board: str
    box: str
    border: str
    text: str
    faint: str
    wire: str
    value: str
    gradient: str
    on_gradient: str
    local: str
    fault: str


THEMES = {
    "dark": Theme(
        board="#1e2529",
        box="#2b353b",
        border="#8a979e",
        text="#f2f2f2",
        faint="#b4bfc5",
        wire="#aeb9bf",
        value="#7cc7f2",
        gradient="#ffb43c",
        on_gradient="#1a2024",
        local="#ffb43c",
        fault="#ff8ad0",
    ),
    "light": Theme(
        board="#ffffff",
        box="#f3f6f8",
        border="#7b8890",
        text="#1b2226",
        faint="#515d64",
        wire="#59666d",
        value="#0067a5",
        gradient="#ffc764",
        on_gradient="#1a2024",
        local="#9c5400",
        fault="#b3186d",
    ),
}
