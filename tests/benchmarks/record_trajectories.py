"""Records PyTorch's optimizers for tests/test_optim.py, so that the tests do not need PyTorch."""

import json
from pathlib import Path

import torch

STEP, DECAY = ("StepLR", {"step_size": 30, "gamma": 0.5}), ("ExponentialLR", {"gamma": 0.98})
COSINE = ("CosineAnnealingLR", {"T_max": 120, "eta_min": 0.001})
CASES = [
    (("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}), STEP),
    (("SGD", {"lr": 0.02, "momentum": 0.9, "nesterov": True}), COSINE),
    (("Adam", {"lr": 0.05, "weight_decay": 0.1}), DECAY),
    (("Adam", {"lr": 0.05, "betas": [0.8, 0.9], "amsgrad": True}), STEP),
    (("AdamW", {"lr": 0.05}), COSINE),
    (("RMSprop", {}), STEP),
    (("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}), DECAY),
    (("Adagrad", {"lr": 0.1, "lr_decay": 0.01, "initial_accumulator_value": 0.1, "weight_decay": 0.1}), STEP),
    # A third part is the settings of the group.
    (("Adam", {"lr": 0.05, "betas": [0.8, 0.9]}, {"amsgrad": True}), ("CosineAnnealingLR", {"T_max": 17})),
    (("RMSprop", {"lr": 0.002}, {"centered": True, "maximize": True, "weight_decay": 0.1}), DECAY),
]

records = []
for rule, decay in CASES:
    w, path = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64, requires_grad=True), []
    optimizer = getattr(torch.optim, rule[0])([dict(*rule[2:], params=[w])], **rule[1])
    schedule = getattr(torch.optim.lr_scheduler, decay[0])(optimizer, **decay[1])
    for _ in range(100):
        optimizer.zero_grad()
        ((w**4).sum() / 4 + w[0] * w[1] - w[2]).backward()
        optimizer.step()
        schedule.step()
        path.append(w.tolist())
    records.append(json.dumps({"optimizer": rule, "schedule": decay, "path": path[9::30]}))
(Path(__file__).parents[1] / "fixtures" / "pytorch_trajectories.json").write_text("[\n" + ",\n".join(records) + "\n]\n")
