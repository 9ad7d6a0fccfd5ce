"""A convolutional network reads scikit-learn's 8 × 8 handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits

import minigrad as mg
from minigrad import nn, optim

digits, rng = load_digits(), np.random.default_rng(0)
order = rng.permutation(len(digits.target))
X, y = digits.images[order, None] / 16, digits.target[order]

model = nn.Sequential(
    *(nn.Conv2d(1, 8, 3, padding=1, seed=rng), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(8, 16, 3, padding=1, seed=rng), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(64, 10, seed=rng)),
)
history = mg.fit(
    model,
    X[:1400],
    y[:1400],
    loss=nn.cross_entropy,
    optimizer=optim.Adam(model.parameters(), lr=0.01),
    epochs=6,
    batch_size=50,
    seed=rng,
    validation=(X[1400:], y[1400:]),
    metrics={"accuracy": lambda out, y: np.mean(out.argmax(1) == y)},
)
accuracy = history["val_accuracy"][-1]
print(f"accuracy on held-out digits: {accuracy:.1%}")
assert accuracy > 0.95
