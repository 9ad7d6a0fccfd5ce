"""Derivatives from the chapter on derivatives of the Matrix Cookbook (Petersen and Pedersen), in NumPy's notation.

The book's result is evaluated as the expected value, and sets the length that ours may have.
"""

import numpy as np
import pytest
from helpers import assert_close
from numpy import diag, eye, log, outer, sin, trace
from numpy.linalg import det, inv, matrix_power, norm

import minigrad as mg

# Each function is of X, a matrix, or of x, a column. S and T are symmetric.
BOOK = [
    # Determinants and inverses
    (lambda X: det(X), "det(X) * inv(X).T"),
    (lambda X: det(A @ X @ B), "det(A @ X @ B) * inv(X).T"),
    (lambda X: det(X.T @ A @ X), "2 * det(X.T @ A @ X) * inv(X).T"),
    (lambda Y: det(Y.T @ S @ Y), "2 * det(Y.T @ S @ Y) * S @ Y @ inv(Y.T @ S @ Y)"),
    (lambda Y: det(Y.T @ A @ Y), "det(Y.T @ A @ Y) * (A @ Y @ inv(Y.T @ A @ Y) + A.T @ Y @ inv(Y.T @ A.T @ Y))"),
    (lambda Y: log(det(Y.T @ Y)), "2 * Y @ inv(Y.T @ Y)"),
    (lambda X: log(abs(det(X))), "inv(X).T"),
    (lambda X: np.linalg.slogdet(X)[1], "inv(X).T"),
    (lambda X: det(matrix_power(X, 3)), "3 * det(X @ X @ X) * inv(X).T"),
    (lambda X: a.T @ inv(X) @ b, "-inv(X).T @ a @ b.T @ inv(X).T"),
    (lambda X: det(inv(X)), "-det(inv(X)) * inv(X).T"),
    (lambda X: trace(A @ inv(X) @ B), "-(inv(X) @ B @ A @ inv(X)).T"),
    (lambda X: trace(inv(X + A)), "-(inv(X + A) @ inv(X + A)).T"),
    # Matrices, vectors and scalar forms
    (lambda x: x.T @ a, "a"),
    (lambda x: a.T @ x, "a"),
    (lambda X: a.T @ X @ b, "a @ b.T"),
    (lambda X: a.T @ X.T @ b, "b @ a.T"),
    (lambda X: a.T @ X @ a, "a @ a.T"),
    (lambda X: np.sum(X) ** 2, "2 * sum(X) * ones((3, 3))"),
    (lambda X: b.T @ X.T @ X @ c, "X @ (b @ c.T + c @ b.T)"),
    (lambda x: (B @ x + b).T @ C @ (D @ x + d), "B.T @ C @ (D @ x + d) + D.T @ C.T @ (B @ x + b)"),
    (lambda x: x.T @ B @ x, "(B + B.T) @ x"),
    (lambda X: b.T @ X.T @ D @ X @ c, "D.T @ X @ b @ c.T + D @ X @ c @ b.T"),
    (lambda X: (X @ b + c).T @ D @ (X @ b + c), "(D + D.T) @ (X @ b + c) @ b.T"),
    (lambda x: (b - A @ x).T @ S @ (b - A @ x), "-2 * A.T @ S @ (b - A @ x)"),
    (lambda x: (x - b).T @ S @ (x - b), "2 * S @ (x - b)"),
    (lambda x: (b - x).T @ S @ (b - x), "-2 * S @ (b - x)"),
    (lambda x: (x - A @ b).T @ S @ (x - A @ b), "2 * S @ (x - A @ b)"),
    (lambda X: (a - X @ b).T @ S @ (a - X @ b), "-2 * S @ (a - X @ b) @ b.T"),
    (lambda X: a.T @ X @ X @ b, "a @ b.T @ X.T + X.T @ a @ b.T"),
    (
        lambda x: (A @ x).T @ (A @ x) / ((B @ x).T @ (B @ x)),
        "2 * A.T @ A @ x / (x.T @ B.T @ B @ x) - 2 * (x.T @ A.T @ A @ x) * B.T @ B @ x / (x.T @ B.T @ B @ x)**2",
    ),
    (lambda x: x.T @ A @ x + b.T @ x, "(A + A.T) @ x + b"),
    # Traces
    (lambda X: trace(X), "eye(3)"),
    (lambda X: trace(X @ A), "A.T"),
    (lambda X: trace(A @ X @ B), "A.T @ B.T"),
    (lambda X: trace(A @ X.T @ B), "B @ A"),
    (lambda X: trace(X.T @ A), "A"),
    (lambda X: trace(A @ X.T), "A"),
    (lambda X: trace(X @ X), "2 * X.T"),
    (lambda X: trace(X @ X @ B), "(X @ B + B @ X).T"),
    (lambda X: trace(X.T @ B @ X), "B @ X + B.T @ X"),
    (lambda X: trace(B @ X @ X.T), "B @ X + B.T @ X"),
    (lambda X: trace(X @ B @ X.T), "X @ B.T + X @ B"),
    (lambda X: trace(A @ X @ B @ X), "A.T @ X.T @ B.T + B.T @ X.T @ A.T"),
    (lambda X: trace(X.T @ X), "2 * X"),
    (lambda X: trace(B.T @ X.T @ C @ X @ B), "C.T @ X @ B @ B.T + C @ X @ B @ B.T"),
    (lambda X: trace(X.T @ B @ X @ C), "B @ X @ C + B.T @ X @ C.T"),
    (lambda X: trace(A @ X @ B @ X.T @ C), "A.T @ C.T @ X @ B.T + C @ A @ X @ B"),
    (lambda X: trace((A @ X @ B + C) @ (A @ X @ B + C).T), "2 * A.T @ (A @ X @ B + C) @ B.T"),
    (lambda X: trace(X) * trace(X), "2 * trace(X) * eye(3)"),
    (lambda X: trace(matrix_power(X, 4)), "4 * (X @ X @ X).T"),
    (lambda X: trace(A @ matrix_power(X, 3)), "(A @ X @ X + X @ A @ X + X @ X @ A).T"),
    (lambda Y: trace(inv(Y.T @ S @ Y) @ E), "-S @ Y @ inv(Y.T @ S @ Y) @ (E + E.T) @ inv(Y.T @ S @ Y)"),
    (
        lambda Y: trace(inv(Y.T @ S @ Y) @ (Y.T @ T @ Y)),
        "-2 * S @ Y @ inv(Y.T @ S @ Y) @ Y.T @ T @ Y @ inv(Y.T @ S @ Y) + 2 * T @ Y @ inv(Y.T @ S @ Y)",
    ),
    (lambda X: trace(sin(X)), "diag(cos(diag(X)))"),
    # Norms
    (lambda x: norm(x - a), "(x - a) / norm(x - a)"),
    (lambda x: norm(x) ** 2, "2 * x"),
    (lambda X: norm(X) ** 2, "2 * X"),
    (lambda X: trace(X @ X.T), "2 * X"),
]
JACOBIANS = [
    (lambda v: A @ v, 1, "A"),
    (lambda v: (v - u) / norm(v - u), 1, "eye(3) / norm(v - u) - outer(v - u, v - u) / norm(v - u)**3"),
    (lambda v: v @ A @ v + u @ v, 2, "A + A.T"),
]

rng = np.random.default_rng(0)
A, B, C, D = rng.normal(size=(4, 3, 3))
a, b, c, d = rng.normal(size=(4, 3, 1))
S, T, E, u = A @ A.T + eye(3), B + B.T, rng.normal(size=(2, 2)), rng.normal(size=3)
POINTS = {"X": rng.normal(size=(3, 3)), "Y": rng.normal(size=(3, 2)), "x": rng.normal(size=(3, 1)), "v": u[::-1] + 1}
NAMES = {"diag": diag, "outer": outer, "cos": np.cos, "sum": np.sum, "ones": np.ones}


def length(text):
    return len(text.replace(" ", ""))


@pytest.mark.parametrize(
    ("f", "order", "book"),
    [(f, 1, book) for f, book in BOOK] + JACOBIANS,
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_derivative_is_right_and_at_most_half_as_long_again_as_the_books(f, order, book):
    letter = f.__code__.co_varnames[0]
    wrt = mg.parameter(POINTS[letter], name=letter)
    found = mg.formula(f(wrt), wrt, order=order)
    scope = globals() | POINTS | NAMES | {"solve": np.linalg.solve}
    assert found.simplified and "where" not in str(found), found
    assert_close(eval(found.code, found.namespace), eval(book, scope), 1e-9)
    assert_close(eval(found.expression, scope), eval(book, scope), 1e-9)
    assert length(found.expression) <= 1.5 * length(book), found
