"""Running Graphviz, in a process of its own so that a hard layout can be stopped."""

import shutil
import subprocess
import sys

TIME_LIMIT = 30
_END = "\n}\n"  # Of a graph's source. No label has a line break.
_WITH_PYGRAPHVIZ = f"""
import sys, pygraphviz
for source in sys.stdin.buffer.read().decode().split({_END!r})[:-1]:
    graph = pygraphviz.AGraph(string=source + {_END!r})
    sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot", args=sys.argv[2]))
"""


def render(source: str, kind: str) -> bytes:
    resolution = f"-Gdpi={110 if kind == 'png' else 72}"
    commands = [[dot, f"-T{kind}", resolution]] if (dot := shutil.which("dot")) else []
    commands.append([sys.executable, "-P", "-c", _WITH_PYGRAPHVIZ, kind, resolution])
    for command in commands:
        try:
            done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"Graphviz took over {TIME_LIMIT} s; draw a smaller part, or leave `fold` on") from None
        if done.returncode == 0 and done.stdout:
            return done.stdout
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise RuntimeError(
        f"Graphviz could not run ({cause}). Install it with `pip install pygraphviz`, `apt install graphviz`, "
        "`brew install graphviz` or `winget install graphviz`; .dot files and text work without it"
    )


def svg_elements(sources: list[str]) -> list[str]:
    """An <svg> element for each graph, all from one run."""
    documents = render("".join(sources), "svg").decode().split("</svg>")[:-1]
    return [document[document.index("<svg") :] + "</svg>" for document in documents]
