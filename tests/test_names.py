"""Formulas in the user's own names and symbols, wherever those were typed."""

import numpy as np
import pytest
from helpers import assert_close

import minigrad as mg

rng = np.random.default_rng(0)


def text_of(loss, wrt):
    found = mg.formula(loss, wrt)
    assert_close(eval(found.code, found.namespace), mg.gradients(loss, wrt), 1e-9)
    return str(found)


def test_plain_numbers_stay_symbols_in_a_function_that_has_returned():
    def propagate(w, X, Y, lambd):
        m = X.shape[1]
        A = mg.sigmoid(np.dot(w.T, X))
        cost = -1 / m * np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) + lambd / (2 * m) * np.sum(w**2)
        return cost

    w = mg.parameter(rng.normal(size=(3, 1)))
    found = mg.formula(propagate(w, rng.normal(size=(3, 209)), rng.integers(2, size=(1, 209)), 0.7), w)
    assert str(found) == "dcost/dw = X @ (A - Y).T / m + lambd / m * w"
    assert found.namespace["m"] == 209 and found.namespace["lambd"] == pytest.approx(0.7)


def test_symbols_that_only_occur_together_get_no_false_values():
    def penalty(w, lambd, m):
        return lambd / (2 * m) * np.sum(w**2)

    w = mg.parameter([1, 2])
    L = penalty(w, 0.3, 10)
    assert text_of(L, w) == "dL/dw = lambd / m * w" and not {"lambd", "m"} & set(mg.formula(L, w).namespace)


def linear(A, W, b):
    Z = W @ A + b
    return Z


def in_a_dict(X, parameters, keep_prob):
    A = X
    for layer in (1, 2):
        Z = np.dot(parameters["W" + str(layer)], A) + parameters["b" + str(layer)]
        D = np.cos(layer * np.arange(Z.size).reshape(Z.shape)) < keep_prob
        A = np.maximum(0, Z) * D / keep_prob
    Z = parameters["W3"] @ A + parameters["b3"]
    return np.sum(Z**2)


def through_a_helper(X, parameters, keep_prob):
    A = X
    for layer in (1, 2, 3):
        Z = linear(A, parameters[f"W{layer}"], parameters[f"b{layer}"])
        A = np.tanh(Z)
    return np.sum(A**2)


@pytest.mark.parametrize(
    ("forward", "line"),
    [
        (in_a_dict, "dZ2 = (W3.T @ dZ3) * D2 * (Z2 > 0) / keep_prob"),
        (through_a_helper, "dZ2 = (W3.T @ dZ3) * (1 - A2**2)"),
    ],
)
def test_layers_are_numbered_as_their_parameters_are(forward, line):
    parameters, X = {}, rng.normal(size=(3, 7))
    for layer, shape in enumerate([(4, 3), (5, 4), (2, 5)], 1):
        parameters[f"W{layer}"] = mg.parameter(rng.normal(size=shape))
        parameters[f"b{layer}"] = mg.parameter(rng.normal(size=(shape[0], 1)))
    L = forward(X, parameters, 0.8)
    text = str(mg.formula(L, parameters["W2"]))
    assert text.startswith("dL/dW2 = dZ2 @ A1.T\n") and line in text
    assert mg.formula(L, parameters["W1"]).expression == "dZ1 @ X.T"


class Touchy:
    """Like a PyTorch tensor that requires a gradient."""

    def __getattr__(self, name):
        raise RuntimeError("an unused variable was looked into")


def test_nothing_else_in_the_scope_changes_a_formula():
    X, y = rng.normal(size=(5, 3)), np.array([0.0, 1, 1, 0, 1])
    complement, copy_of_x, touchy, m = 1 - y, X.copy(), Touchy(), 99  # noqa: F841
    W1, W2 = mg.parameter([0.1, 0.2, 0.3]), mg.parameter([1, 2, 3])
    L = np.sum((1 - y) * (X @ W1)) + np.sum(W2**2)
    texts = []
    for p in (W1, W2):
        texts.append(str(mg.formula(L, p)))
    assert texts == ["dL/dW1 = X.T @ (1 - y)", "dL/dW2 = 2 * W2"]


def test_a_variable_that_has_changed_since_does_not_spoil_the_formula():
    w, rate, y = mg.parameter([1, 2]), 3.0, np.array([4.0, 5])
    L = np.sum((2 * rate) * w * (1 - y))
    rate, y = -1.0, 0 * y
    assert text_of(L, w) == "dL/dw = 2 * rate * (1 - y)"


def test_with_no_source_the_names_are_those_of_the_scope():
    scope = {"np": np, "mg": mg, "X": rng.normal(size=(5, 3)), "y": rng.normal(size=5), "touchy": Touchy()}
    exec("w = mg.parameter([1, 2, 3]); z = X @ w; found = mg.formula(np.sum((1 - y) * z**2), w)", scope)
    assert scope["found"].expression == "2 * X.T @ (z * (1 - y))"


def test_the_attributes_of_an_object():
    class Model:
        def __init__(self):
            self.W, self.scale = mg.parameter(rng.normal(size=(3, 2))), 0.37

        def loss(self, X):
            self.H = np.tanh(X @ self.W)
            return self.scale * self.H.sum()

    model = Model()
    assert text_of(model.loss(rng.normal(size=(4, 3))), model.W) == "dL/dW = scale * X.T @ (1 - H**2)"


def test_a_list_keeps_its_own_indexes():
    W = [mg.parameter(rng.normal(size=(3, 3))) for _ in range(3)]
    a, z = [rng.normal(size=(5, 3))], []
    for layer in range(3):
        z.append(a[layer] @ W[layer])
        a.append(np.tanh(z[layer]))
    text = str(mg.formula(np.sum(a[-1] ** 2), W[1]))
    assert text.startswith("dL/dW[1] = a[1].T @ dz[1]") and "dz[2] = 2 * a[3] * (1 - a[3]**2)" in text


def test_a_loop_stays_one_after_python_has_specialised_its_instructions():
    y, phi, L = rng.normal(size=40), mg.parameter([0.3, 0.4]), 0
    for t in range(2, 40):
        e = y[t] - phi[0] * y[t - 1] - phi[1] * y[t - 2]
        L += e**2
    assert text_of(L, phi).startswith(
        "dL/dphi = -2 * sum(e[t] * (y[t - 1] * e_0 + y[t - 2] * e_1) for t in range(2, 40))"
    )


def test_a_counter_is_used_only_where_it_numbers_the_rounds():
    X, w, L = rng.normal(size=(7, 3)), mg.parameter(rng.normal(size=3)), 0
    for i in range(7):
        if i in (1, 2):
            continue
        L += np.exp(X[i] @ w)
    assert "for t in range(5))\n  where x[t] is the value of X[i] in that round" in text_of(L, w)

    W, h = mg.parameter(rng.normal(size=(3, 6))), np.zeros(3)
    for t in range(7):
        h = np.tanh(W @ np.concatenate([h, X[t]]))
    assert "for t in range(1, 7))" in text_of(h.sum(), W)


def test_a_letter_that_we_choose_is_not_one_of_the_sources():
    X, w, dout = rng.normal(size=(5, 3)), mg.parameter(rng.normal(size=3)), rng.normal(size=5)
    assert "where C is np.c_[np.ones(5), X[:, :2]]" in text_of(np.sum((np.c_[np.ones(5), X[:, :2]] @ w) ** 2), w)
    out = X @ w
    assert str(mg.formula(out, w, grad=-dout)) == "dL/dw = X.T @ g\n  where g is -dout"


def test_products_stay_products_and_hessians_have_no_guards():
    A, x = rng.normal(size=(3, 3)), mg.parameter(rng.normal(size=3))
    assert text_of((A @ x) @ np.exp(x), x) == "dL/dx = exp(x) * (A @ x) + A.T @ exp(x)"
    assert mg.formula(mg.logsumexp(x), x, order=2).expression == "diag(softmax(x)) - outer(softmax(x), softmax(x))"
