"""Batch, mini-batch and stochastic descent on one problem."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import nn, optim

rng = np.random.default_rng(0)
X = rng.normal(size=(256, 5))
y = rng.random((256, 1)) < mg.sigmoid(X @ rng.normal(size=(5, 1)))

for label, batch_size in [("batch", None), ("mini-batch of 32", 32), ("stochastic", 1)]:
    model = nn.Linear(5, 1, seed=1)
    history = mg.fit(
        model, X, y, loss=nn.binary_cross_entropy_with_logits, optimizer=optim.SGD(model.parameters(), lr=0.2),
        epochs=30, batch_size=batch_size, seed=0, validation=(X, y),
    )  # fmt: skip
    plt.plot(range(1, 31), history["val_loss"], label=label)
    print(f"{label:17} loss {history['val_loss'][-1]:.4f}")

plt.xlabel("epoch")
plt.ylabel("loss on all the data")
plt.legend()
plt.savefig("descent.png")
