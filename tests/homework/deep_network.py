"""Three layers written out, with dropout and a penalty. The samples are columns, and 1 / m comes last."""

import numpy as np

rng = np.random.default_rng(1)
X, Y = rng.normal(size=(3, 7)), rng.integers(2, size=(1, 7))
lambd, keep_prob = 0.7, 0.8
SHAPES = {"W1": (5, 3), "b1": (5, 1), "W2": (5, 5), "b2": (5, 1), "W3": (1, 5), "b3": (1, 1)}
ARGS = ({name: rng.normal(size=shape) for name, shape in SHAPES.items()},)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def forward(parameters):
    W1, b1, W2, b2, W3, b3 = parameters.values()
    Z1 = np.dot(W1, X) + b1
    A1 = np.maximum(0, Z1)
    D1 = rng.random(A1.shape) < keep_prob
    A1 = A1 * D1
    A1 = A1 / keep_prob
    Z2 = np.dot(W2, A1) + b2
    A2 = np.tanh(Z2)
    Z3 = np.dot(W3, A2) + b3
    A3 = sigmoid(Z3)
    return A3, (Z1, D1, A1, Z2, A2, Z3)


def loss(parameters):
    m = X.shape[1]
    A3, _ = forward(parameters)
    squares = np.sum(parameters["W1"] ** 2) + np.sum(parameters["W2"] ** 2) + np.sum(parameters["W3"] ** 2)
    return -1 / m * np.sum(Y * np.log(A3) + (1 - Y) * np.log(1 - A3)) + lambd / (2 * m) * squares


def backward(parameters):
    m = X.shape[1]
    W1, b1, W2, b2, W3, b3 = parameters.values()
    A3, (Z1, D1, A1, Z2, A2, Z3) = forward(parameters)
    dZ3 = A3 - Y
    dW3 = 1 / m * np.dot(dZ3, A2.T) + lambd / m * W3
    db3 = 1 / m * np.sum(dZ3, axis=1, keepdims=True)
    dA2 = np.dot(W3.T, dZ3)
    dZ2 = dA2 * (1 - A2**2)
    dW2 = 1 / m * np.dot(dZ2, A1.T) + lambd / m * W2
    db2 = 1 / m * np.sum(dZ2, axis=1, keepdims=True)
    dA1 = np.dot(W2.T, dZ2)
    dA1 = dA1 * D1
    dA1 = dA1 / keep_prob
    dZ1 = dA1 * (Z1 > 0)
    dW1 = 1 / m * np.dot(dZ1, X.T) + lambd / m * W1
    db1 = 1 / m * np.sum(dZ1, axis=1, keepdims=True)
    return {"dW3": dW3, "db3": db3, "dW2": dW2, "db2": db2, "dW1": dW1, "db1": db1}
