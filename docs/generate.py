"""Writes the pages that come from the source, the pictures and the notebook's outputs: python docs/generate.py"""

import doctest
import inspect
import json
import linecache
import textwrap
from contextlib import chdir
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad.compiler import Compiled
from minigrad.core.op import NUMPY, Op
from minigrad.ops import discrete
from minigrad.ops.special import SCIPY
from minigrad.scipy import linalg, special, stats
from minigrad.scipy.distributions import Distribution

DOCS = Path(__file__).parent
NOTEBOOK = DOCS.parent / "examples" / "walkthrough.ipynb"


def examples(path):
    """The doctest of a page. A closing fence would read as expected output, so fences become blank lines."""
    text = "\n".join("" if line.startswith("```") else line for line in path.read_text("utf-8").splitlines())
    return doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, path.name, str(path), 0)


def _listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(set(names))), 120)


def _twins(module):
    return _listed(name for name, x in vars(module).items() if name[0] != "_" and _is_defined_in(module, x))


def _is_defined_in(module, thing):
    return inspect.isfunction(thing) and thing.__module__ == module.__name__


def functions_page():
    flat = {op.name for op in NUMPY.values() if isinstance(op, Op) and not op.rules}
    flat |= {*discrete.OF_VALUES, *discrete.OF_SHAPES}
    of_linalg = {f.__name__ for f in NUMPY if getattr(np.linalg, f.__name__, None) is f}
    main = {f.__name__ for f in NUMPY if getattr(np, f.__name__, None) is f} - flat
    return f"""# Functions

These work on tensors as `np.name`, and all but `linalg` and `scipy.special` as `mg.name` too. Any other NumPy function,
or a keyword that tensors lack, raises if a gradient is at stake and runs on the plain values if not. Those that
[write into a tensor](tensors.md#views-and-writes) are listed there. This page is generated from the registry.

A list that holds tensors goes wherever an array does, provided that some other argument is a tensor: otherwise NumPy
does not hand the call over. `mg.name` and [`minigrad.numpy`](numpy-and-scipy.md) take such a list on its own.

## NumPy, with a gradient

{_listed(main)}

`np.lib.stride_tricks.sliding_window_view` gives a read-only view, as in NumPy.

## `np.linalg`

{_listed(of_linalg)}

## `scipy.special`

{_listed("digamma" if name == "psi" else name for name in SCIPY)}

## `minigrad.scipy`

These are [twins of SciPy's](numpy-and-scipy.md), besides all those above.

### `special`

{_twins(special)}

### `linalg`

{_twins(linalg)}

### `stats`

{_listed(name for name, x in vars(stats).items() if isinstance(x, Distribution))}

## With no gradient

These give plain arrays.

{_listed(flat)}
"""


def _entry(name, thing):
    text = " ".join(inspect.getdoc(thing).split())
    try:
        parameters = inspect.signature(thing).parameters.values()
    except TypeError, ValueError:
        return f"`{name}`: {text}"
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    return f"`{name}{bare}`: {text}".replace("<class 'float'>", "float")


def api_page():
    lines = [
        "# API reference",
        "",
        "This page is generated from the docstrings. [Functions](functions.md) lists NumPy's.",
    ]
    for module, prefix in ((mg, "mg"), (mg.nn, "nn"), (mg.optim, "optim")):
        lines += ["", f"## `{module.__name__}`", ""]
        things = {name: getattr(module, name) for name in module.__all__} | (
            {"Compiled": Compiled} if module is mg else {}
        )
        for name, thing in things.items():
            if inspect.ismodule(thing) or thing.__doc__.startswith("`numpy."):
                continue
            is_result = thing in (mg.Drawing, mg.Formula, mg.Report, mg.History, Compiled)
            title = f"`{name}`: {' '.join(thing.__doc__.split())}" if is_result else _entry(f"{prefix}.{name}", thing)
            lines.append(f"- {title}")
            members = {} if not inspect.isclass(thing) else vars(thing)
            if thing is mg.Tensor:
                members = {key: inspect.getattr_static(thing, key) for key in dir(thing)}
            for key, member in sorted(item for item in members.items() if item[0][0] != "_"):
                if isinstance(member, property) and member.__doc__ or inspect.isfunction(member) and member.__doc__:
                    lines.append(f"  - {_entry('.' + key, member)}")
    return "\n".join(lines) + "\n"


def _displayed(result):
    """What Jupyter would store for a cell's result."""
    data = {"text/plain": str(result)}
    for kind, method in (("text/html", "_repr_html_"), ("text/latex", "_repr_latex_")):
        if hasattr(result, method):
            data[kind] = getattr(result, method)()
    return result._repr_mimebundle_() if isinstance(result, mg.Drawing) else data


def run_notebook():
    """The notebook with fresh outputs, and each cell's result. Names come from a cell's source, as in Jupyter."""
    notebook, scope, results = json.loads(NOTEBOOK.read_text("utf-8")), {}, []
    for count, cell in enumerate((cell for cell in notebook["cells"] if cell["cell_type"] == "code"), 1):
        lines, name = cell["source"], f"<cell {count}>"
        linecache.cache[name] = (0, None, lines, name)
        exec(compile("".join(lines[:-1]), name, "exec"), scope)
        results.append(eval(compile("\n" * (len(lines) - 1) + lines[-1], name, "eval"), scope))
        output = {"data": _displayed(results[-1]), "execution_count": count, "metadata": {}}
        cell |= {"execution_count": count, "outputs": [output | {"output_type": "execute_result"}]}
    return notebook, results


PAGES = {"functions.md": functions_page, "api.md": api_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), "utf-8")
    NOTEBOOK.write_text(json.dumps(run_notebook()[0], indent=1, ensure_ascii=False) + "\n", "utf-8")
    test = examples(DOCS / "pictures.md")
    with chdir(DOCS / "pictures"):
        doctest.DocTestRunner().run(test)
