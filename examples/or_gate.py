"""The OR gate, first from primitives and then from layers."""

import numpy as np

import minigrad as mg
from minigrad import nn, optim

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
Y = np.array([[0], [1], [1], [1]])

w, b = mg.parameter(np.zeros((2, 1))), mg.parameter(0)
for _ in range(200):
    a = mg.sigmoid(X @ w + b)
    loss = -np.sum(Y * np.log(a) + (1 - Y) * np.log(1 - a))
    loss.backward()
    w -= 0.1 * w.grad
    b -= 0.1 * b.grad
print("from primitives:", mg.sigmoid(X @ w + b).numpy().ravel())

model = nn.Sequential(nn.Linear(2, 1, seed=0), nn.Sigmoid())
optimizer = optim.SGD(model.parameters(), lr=0.1)
mg.fit(model, X, Y, loss=nn.binary_cross_entropy, optimizer=optimizer, epochs=200, batch_size=1, seed=0)
print("from layers:    ", model(X).numpy().ravel())
assert np.array_equal(model(X) > 0.5, Y) and np.array_equal(X @ w + b > 0, Y)
