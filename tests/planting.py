"""Faults to plant in the backward passes of `homework/`. They are made from the syntax alone, one at a time."""

import ast
import copy
import runpy
from pathlib import Path

HOMEWORK = sorted((Path(__file__).parent / "homework").glob("*.py"))
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.Pow: ast.Mult}
CONFUSED = [
    {"A1", "Z1", "A2", "Z2"}, {"dZ1", "dA1", "dZ2", "dA2"}, {"W1", "W2"}, {"A3", "Z3"}, {"lambd", "keep_prob"},
    {"xmu", "xhat", "x"}, {"std", "var"}, {"dout", "dxhat"}, {"gamma", "beta"}, {"dh", "dhraw"}, {"dvar", "dstd"},
]  # fmt: skip


def faulty_forms(node, names):
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
        if type(node.op) in SWAPS:
            yield ast.BinOp(node.left, SWAPS[type(node.op)](), node.right)
    elif isinstance(node, ast.UnaryOp):
        yield node.operand
    elif isinstance(node, ast.Compare):
        yield ast.Compare(node.left, [ast.Lt()], node.comparators)
    elif isinstance(node, ast.Attribute) and node.attr in ("T", "sum", "cos"):
        other = {"sum": "mean", "cos": "sin"}.get(node.attr)
        yield ast.Attribute(node.value, other, ast.Load()) if other else node.value
    elif isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield ast.Constant(0 if node.value == 1 else 1)
    elif isinstance(node, ast.Name):
        others = [other for group in CONFUSED if node.id in group for other in sorted(group & names - {node.id})]
        yield from (ast.Name(other, ast.Load()) for other in others)


def faulty_lines(statement, names):
    for at, node in enumerate(ast.walk(statement.value)):
        for form in faulty_forms(node, names):
            twin = copy.deepcopy(statement)
            old = list(ast.walk(twin.value))[at]
            old.__class__, old.__dict__ = type(form), dict(vars(form))
            yield ast.unparse(twin)
    text, value = ast.unparse(statement), ast.unparse(statement.value)
    yield from (text.removesuffix(value) + form.format(value) for form in ("-({})", "2 * ({})"))
    if isinstance(statement, ast.AugAssign):
        yield f"{ast.unparse(statement.target)} = {value}"


def faults(path):
    """Each line's number, and that line with one fault."""
    for function in ast.parse(path.read_text()).body:
        if isinstance(function, ast.FunctionDef) and function.name.startswith("backward"):
            for statement in ast.walk(function):
                if isinstance(statement, ast.Assign | ast.AugAssign | ast.Return) and is_arithmetic(statement.value):
                    above = [n for n in ast.walk(function) if getattr(n, "lineno", 0) < statement.lineno]
                    names = {getattr(n, "id", None) or getattr(n, "arg", None) for n in above}
                    for text in dict.fromkeys(faulty_lines(statement, names)):
                        yield statement.lineno, " " * statement.col_offset + text


def is_arithmetic(value):
    text = ast.unparse(value)
    is_setup = any(word in text for word in ("forward", "shape", "len(", "values", "zeros", "params", "copy", "affine"))
    return not is_setup and not isinstance(value, ast.Tuple | ast.Dict) and text != "grads"


def planted(path, folder, line=None, text=None):
    """The homework's variables, with this line in the place of its own."""
    lines = path.read_text().splitlines()
    if line is not None:
        lines[line - 1] = text
    copy = folder / f"homework_{len(list(folder.iterdir()))}.py"
    copy.write_text("\n".join(lines))
    return runpy.run_path(str(copy))
