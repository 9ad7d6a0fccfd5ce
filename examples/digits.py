"""A small network on scikit-learn's digits, trained, saved and loaded again."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import minigrad as mg
from minigrad import nn, optim

images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, test_size=0.25, random_state=0, stratify=labels)


def network(seed):
    rng = np.random.default_rng(seed)
    return nn.Sequential(
        nn.Linear(64, 128, seed=rng), nn.ReLU(), nn.Dropout(0.2, seed=rng), nn.Linear(128, 10, seed=rng)
    )


def accuracy(logits, y):
    return np.mean(np.argmax(logits, axis=1) == y)


model = network(seed=0)
optimizer = optim.AdamW(model.parameters(), lr=0.01)
history = mg.fit(
    model, X, y, loss=nn.cross_entropy, optimizer=optimizer, schedule=optim.CosineAnnealingLR(optimizer, 40),
    epochs=40, batch_size=64, seed=0, validation=(X_test, y_test), metrics={"accuracy": accuracy},
)  # fmt: skip
history.plot().figure.savefig("digits.png")
mg.save("digits.npz", model, optimizer)

restored = network(seed=1).eval()
mg.load("digits.npz", restored)
score = accuracy(restored(X_test), y_test)
print(f"held-out accuracy {score:.1%}")
assert score > 0.97
