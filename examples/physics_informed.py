"""A network solves the damped oscillator u'' + 0.4 u' + 4 u = 0, u(0) = 1, u'(0) = 0, from the equation alone."""

import numpy as np

import minigrad as mg
from minigrad import nn, optim

rng = np.random.default_rng(0)
net = nn.Sequential(
    nn.Linear(1, 16, seed=rng), nn.Tanh(), nn.Linear(16, 16, seed=rng), nn.Tanh(), nn.Linear(16, 1, seed=rng)
)
times = np.linspace(0, 3, 40)


def u(t):
    return 1 + t**2 * net((t - 1.5)[None])[0]  # It meets both initial conditions, whatever the network says.


velocity = mg.grad(u)
acceleration = mg.grad(velocity)


def residual(t):
    return acceleration(t) + 0.4 * velocity(t) + 4 * u(t)


optimizer = optim.Adam(net.parameters(), lr=0.02)
schedule = optim.CosineAnnealingLR(optimizer, 4000)


@mg.jit
def step():
    loss = np.mean(mg.vmap(residual)(times) ** 2)
    loss.backward()
    optimizer.step()
    schedule.step()


for _ in range(4000):
    step()

omega = np.sqrt(4 - 0.2**2)
exact = np.exp(-0.2 * times) * (np.cos(omega * times) + 0.2 / omega * np.sin(omega * times))
error = np.max(abs(mg.vmap(u)(times).numpy() - exact))
print(f"largest error against the exact solution: {error:.4f}")
assert error < 0.02
