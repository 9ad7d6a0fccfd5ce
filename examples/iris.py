"""Softmax regression on iris: plain, with a penalty, with a schedule, and beside scikit-learn."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import minigrad as mg
from minigrad import optim

X, X_test, y, y_test = train_test_split(*load_iris(return_X_y=True), test_size=0.3, random_state=42)
scaler = StandardScaler().fit(X)
X, X_test, Y = scaler.transform(X), scaler.transform(X_test), mg.one_hot(y)


def train(label, lr=0.5, steps=200, lam=0.0, decay=1.0):
    W, b = mg.parameter(np.random.RandomState(0).randn(4, 3) * 0.01), mg.parameter(np.zeros(3))
    optimizer = optim.SGD([W, b], lr)
    schedule, losses = optim.StepLR(optimizer, step_size=50, gamma=decay), []
    for _ in range(steps):
        P = mg.softmax(X @ W + b)
        loss = -np.mean(np.sum(Y * np.log(P), axis=1)) + 0.5 * lam * np.sum(W**2)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    predicted = np.argmax(X_test @ W + b, axis=1)
    print(f"{label:9} loss {losses[-1]:.6f}, {np.sum(predicted == y_test)} of {len(y_test)} right")
    plt.plot(losses, label=label)
    return predicted


ours = train("plain")
train("penalty", lam=0.1)
train("schedule", lr=1.0, steps=500, decay=0.95)
theirs = LogisticRegression(max_iter=1000).fit(X, y).predict(X_test)
print(f"scikit-learn agrees on {np.sum(ours == theirs)} of {len(y_test)}")
assert np.array_equal(ours, theirs)

plt.xlabel("step")
plt.ylabel("loss")
plt.legend()
plt.savefig("iris.png")
