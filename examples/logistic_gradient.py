"""Autograd finds (a - y)x by itself, and the checker agrees with the hand derivation."""

import numpy as np

import minigrad as mg

x, y = np.array([1.0, 2.0]), mg.tensor(1.0)
w, b = mg.parameter([0.3, -0.4]), mg.parameter(0.1)

z = w @ x + b
a = mg.sigmoid(z)
L = -(y * np.log(a) + (1 - y) * np.log(1 - a))
L.backward()

print(mg.formula(L, w).steps)
print("autograd:", w.grad, " by hand:", (a.item() - y.item()) * x)
mg.draw(L).save("logistic.svg")

report = mg.gradcheck(lambda w: -np.log(mg.sigmoid(w @ x + 0.1)), w, analytic=(a.item() - 1) * x)
print(report)
assert report
