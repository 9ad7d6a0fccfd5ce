"""Records PyTorch's layers for tests/test_layers.py, so that the tests do not need PyTorch."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from test_layers import CASES, MODES, RECORDED, summary  # noqa: E402

records = []
for case in CASES:
    name, args, settings, shape = case
    layer, rng = getattr(torch.nn, name)(*args, **settings).double(), np.random.default_rng(0)
    for p in layer.parameters():
        p.data = torch.tensor(rng.normal(size=p.shape))
    steps = []
    for training in MODES:
        x = torch.tensor(rng.integers(-3, 4, shape), dtype=torch.float64, requires_grad=True)
        out = layer.train(training)(x)
        slopes = torch.autograd.grad(torch.sin(out + 1).sum(), [x, *layer.parameters()])
        steps.append([summary(t.numpy()) for t in [out.detach(), *slopes]])
    records.append(f"{json.dumps(str(case))}: {json.dumps(steps)}")
RECORDED.write_text("{\n" + ",\n".join(records) + "\n}\n")
