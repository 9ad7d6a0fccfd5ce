"""The sigmoid beside the normal CDF, and the two regressions that they give."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ndtr

import minigrad as mg

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(500), rng.normal(size=500)])
y = rng.random(500) < ndtr(X @ [-0.5, 1.2])


def negative_log_likelihood(w, link):
    a = link(X @ w)
    return -np.sum(y * np.log(a) + (1 - y) * np.log(1 - a))


_, (curves, fits) = plt.subplots(1, 2, figsize=(10, 4), sharey=True)
z = np.linspace(-4, 4, 200)
fits.plot(X[:, 1], y, "|", color="grey")
for name, function, link in [("logit", "sigmoid", mg.sigmoid), ("probit", "normal CDF", ndtr)]:
    result = mg.optim.minimize(negative_log_likelihood, np.zeros(2), args=(link,))
    print(f"{name:7}", *(f"{x:6.3f} ± {error:.3f}" for x, error in zip(result.x, result.stderr)))
    curves.plot(z, link(z), label=function)
    fits.plot(z, link(result.x[0] + result.x[1] * z), label=name)
    assert result.success

curves.set(xlabel="z", ylabel="probability")
fits.set(xlabel="x")
curves.legend()
fits.legend()
plt.savefig("logit_and_probit.png")
