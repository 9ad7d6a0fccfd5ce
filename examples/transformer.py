"""A transformer with one block learns to sort six digits."""

import numpy as np

import minigrad as mg
from minigrad import nn, optim

LENGTH, WIDTH, HEADS = 6, 32, 4
rng = np.random.default_rng(0)


class Attention(nn.Module):
    def __init__(self):
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, seed=rng) for _ in range(4))

    def forward(self, x):
        def by_head(h):
            return h.reshape(len(x), LENGTH, HEADS, -1).swapaxes(1, 2)

        Q, K, V = by_head(self.query(x)), by_head(self.key(x)), by_head(self.value(x))
        weights = mg.softmax(Q @ K.mT / np.sqrt(WIDTH // HEADS))
        return self.out((weights @ V).swapaxes(1, 2).reshape(x.shape))


class Transformer(nn.Module):
    def __init__(self):
        self.tokens, self.positions = nn.Embedding(10, WIDTH, seed=rng), mg.parameter(rng.normal(size=(LENGTH, WIDTH)))
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention())
        self.think = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 64, seed=rng), nn.GELU("tanh"), nn.Linear(64, WIDTH, seed=rng)
        )
        self.head = nn.Linear(WIDTH, 10, seed=rng)

    def forward(self, digits):
        x = self.tokens(digits) + self.positions
        x = x + self.attend(x)
        return self.head(x + self.think(x))


model = Transformer()
optimizer = optim.Adam(model.parameters(), lr=0.01)
schedule = optim.CosineAnnealingLR(optimizer, 500)
for _ in range(500):
    digits = rng.integers(10, size=(32, LENGTH))
    nn.cross_entropy(model(digits), np.sort(digits)).backward()
    optimizer.step()
    schedule.step()

digits = rng.integers(10, size=(500, LENGTH))
answers = model(digits).argmax(-1)
accuracy = np.mean(answers == np.sort(digits))
print(digits[0], "->", answers[0], f"with {accuracy:.1%} of new digits in their places")
assert accuracy > 0.9
