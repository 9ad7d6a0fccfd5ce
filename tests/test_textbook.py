"""Results that a course prints, from mathematics and from other libraries."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import assert_close, bce
from scipy.special import expit, ndtr, softmax
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import minigrad as mg
from minigrad import nn, optim

OR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0], [1], [1], [1]])


def test_j():
    a, b, c = mg.parameter(5), mg.parameter(3), mg.parameter(2)
    u = b * c
    v = a + u
    J = 3 * v
    J.backward()
    assert [t.item() for t in (u, v, J)] == [6, 11, 33]
    assert [t.grad for t in (a, b, c, u, v)] == [3, 6, 9, 3, 3]


@pytest.mark.parametrize(("m", "in_columns"), [(1, False), (6, False), (6, True)])
def test_logistic_gradients(m, in_columns):
    rng = np.random.default_rng(0)
    X, y, w, b = (
        rng.normal(size=(m, 3)),
        rng.integers(2, size=(m, 1)),
        mg.parameter(rng.normal(size=(3, 1))),
        mg.parameter(0.3),
    )
    z = w.T @ X.T + b if in_columns else X @ w + b
    a = mg.sigmoid(z)
    loss = np.mean(bce(a, y.T if in_columns else y))
    loss.backward()
    p = expit(X @ w.data + 0.3)
    assert_close(z.grad.reshape(m, 1), (p - y) / m)
    assert_close(a.grad.reshape(m, 1), (-y / p + (1 - y) / (1 - p)) / m)
    assert_close(w.grad, X.T @ (p - y) / m)
    assert_close(b.grad, np.mean(p - y))


def test_or_gate(run):
    (X, Y), w, b = OR, mg.parameter(np.zeros((2, 1))), mg.parameter(0)
    optimizer = optim.SGD([w, b], lr=0.1)

    @run
    def step():
        bce(mg.sigmoid(X @ w + b), Y).sum().backward()
        optimizer.step()

    for _ in range(200):
        step()
    assert_close(mg.sigmoid(X @ w + b).numpy().ravel(), [0.22355045, 0.91425948, 0.91425948, 0.99747421], 1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_or_gate_as_layers(seed):
    model = nn.Sequential(nn.Linear(2, 1, seed=seed), nn.Sigmoid())
    history = mg.fit(
        model,
        *OR,
        loss=nn.binary_cross_entropy,
        optimizer=optim.SGD(model.parameters(), 0.1),
        epochs=200,
        batch_size=1,
        seed=seed,
    )
    assert np.array_equal(model(OR[0]) > 0.5, OR[1]) and 0.09 < history["loss"][-1] < 0.13


def test_softmax_values():
    assert_close(mg.softmax([2, 1, -1]), [0.70538451, 0.25949646, 0.03511903], 1e-8)
    assert_close(mg.softmax([1000, 1001, 999]), [0.24472847, 0.66524096, 0.09003057], 1e-8)


def test_softmax_regression_gradients():
    rng = np.random.default_rng(0)
    X, Y, W, b = rng.normal(size=(7, 4)), np.eye(3)[rng.integers(3, size=7)], rng.normal(size=(4, 3)), np.zeros(3)
    both = mg.value_and_grad(lambda W, b: -np.sum(Y * np.log(mg.softmax(X @ W + b))) / 7, (0, 1))
    dW, db = both(W, b)[1]
    assert_close(dW, X.T @ (softmax(X @ W, axis=1) - Y) / 7)
    assert_close(db, np.mean(softmax(X @ W, axis=1) - Y, axis=0))
    assert abs(dW.sum(1)).max() < 1e-15 and both(0 * W, b)[0] == pytest.approx(np.log(3))


@pytest.fixture(scope="module")
def iris():
    X, X_test, y, y_test = train_test_split(*load_iris(return_X_y=True), test_size=0.3, random_state=42)
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), scaler.transform(X_test), y, y_test


def train_iris(iris, lr=0.5, steps=200, penalty=0, gamma=1):
    X, X_test, y, _ = iris
    W, b = mg.parameter(np.random.RandomState(0).randn(4, 3) * 0.01), mg.parameter(np.zeros(3))
    optimizer, losses = optim.SGD([W, b], lr), []
    schedule = optim.StepLR(optimizer, 50, gamma)
    for _ in range(steps):
        loss = nn.cross_entropy(X @ W + b, y) + 0.5 * penalty * np.sum(W**2)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses, W.numpy(), mg.softmax(X_test @ W + b).numpy()


def test_iris_beside_scikit_learn(iris):
    losses, W, P = train_iris(iris)
    assert np.all(np.diff(losses) < 0) and np.round([losses[0], losses[-1]], 6).tolist() == [1.100430, 0.132613]
    assert round(np.linalg.norm(W), 4) == 5.1935 and np.array_equal(P.argmax(1), iris[3])
    assert_close(W.sum(1), np.random.RandomState(0).randn(4, 3).sum(1) * 0.01, 1e-10)
    theirs = LogisticRegression(max_iter=1000).fit(iris[0], iris[2]).predict_proba(iris[1])
    assert np.array_equal(theirs.argmax(1), P.argmax(1)) and abs(theirs - P).max() == pytest.approx(0.0656, abs=2e-4)


def test_iris_with_a_penalty_or_a_schedule(iris):
    losses, _, P = train_iris(iris, penalty=0.1)
    assert (round(losses[-1], 6), np.sum(P.argmax(1) == iris[3])) == (0.509340, 40)
    assert [round(train_iris(iris, 1, 500, gamma=gamma)[0][-1], 6) for gamma in (1, 0.95)] == [0.074640, 0.079169]


def test_percentages_by_broadcasting():
    A = mg.parameter([[56, 0, 4.4, 68], [1.2, 104, 52, 8], [1.8, 135, 99, 0.9]])
    assert_close((100 * A / A.sum(axis=0))[0].numpy(), [94.91525424, 0, 2.83140283, 88.42652796], 1e-9)


@pytest.mark.parametrize(
    ("link", "estimates", "errors"),
    [
        (ndtr, [-7.4523196, 1.62581, 0.0517289, 1.4263323], [2.5424723, 0.6938825, 0.0838903, 0.5950379]),
        (expit, [-13.0213469, 2.8261126, 0.0951577, 2.3786877], [4.9313242, 1.2629411, 0.1415542, 1.0645643]),
    ],
)
def test_probit_and_logit(link, estimates, errors):
    data = sm.datasets.spector.load()
    X, y = sm.add_constant(data.exog), data.endog
    result = optim.minimize(lambda w: bce(link(mg.matmul(X, w)), y).sum(), np.zeros(4))
    np.testing.assert_allclose([result.x, result.stderr], [estimates, errors], atol=1e-6)
