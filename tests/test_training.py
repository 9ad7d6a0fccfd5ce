import random
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import sparse

import minigrad as mg
from minigrad import nn, optim

X, y = np.random.default_rng(0).normal(size=(22, 3)), np.arange(22) % 2


def new_run(seed=0, hidden=4):
    model = nn.Sequential(nn.Linear(3, hidden, seed=seed), nn.Dropout(seed=seed), nn.Linear(hidden, 2, seed=seed))
    optimizer = optim.Adam(model.parameters(), 0.1)
    return model, optimizer, optim.CosineAnnealingLR(optimizer, 10)


def train(model, optimizer, schedule, epochs=2, data=(X, y), **options):
    options = {"batch_size": 5, "seed": 1} | options
    return mg.fit(model, *data, loss=nn.cross_entropy, optimizer=optimizer, schedule=schedule, epochs=epochs, **options)


def weights(model):
    return np.concatenate([value.ravel() for value in model.state_dict().values()])


def test_batches_cover_each_row_once_and_reshuffle():
    rng = np.random.default_rng(0)
    first, second = (list(mg.batches(np.arange(10), np.arange(10) * 2, batch_size=4, seed=rng)) for _ in range(2))
    assert [len(a) for a, _ in first] == [4, 4, 2] and all(np.array_equal(2 * a, b) for a, b in first)
    assert sorted(np.concatenate([a for a, _ in first])) == list(range(10)) and not np.array_equal(first[0], second[0])
    with pytest.raises(ValueError, match=r"\[22, 21\]"):
        mg.batches(X, y[1:])


@pytest.mark.parametrize("batch_size", [5, None])
def test_every_kind_of_data_trains_alike(batch_size, tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = train(*new_run(), batch_size=batch_size)["loss"]
    frame = pd.DataFrame(X, index=range(100, 78, -1))
    for data in (frame, sparse.coo_matrix(X), np.load(tmp_path / "X.npy", mmap_mode="r"), X.tolist(), mg.tensor(X)):
        assert_close(train(*new_run(), data=(data, pd.Series(y, frame.index)), batch_size=batch_size)["loss"], expected)


def test_only_a_batch_is_copied():
    data = pd.DataFrame(np.ones((20_000, 200), np.float32)), np.ones((20_000, 1))
    model = nn.Linear(200, 1)
    tracemalloc.start()
    mg.fit(model, *data, loss=nn.mse, optimizer=optim.SGD(model.parameters(), 1e-4), batch_size=100, validation=data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6 / 8


def test_validation_history_and_silence(capsys):
    model, *rest = new_run()
    history = train(model, *rest, validation=(X, y), metrics={"accuracy": lambda out, y: np.mean(out.argmax(1) == y)})
    assert model.training and history["val_loss"][-1] == pytest.approx(nn.cross_entropy(model.eval()(X), y).item())
    assert history["val_accuracy"][-1] == pytest.approx(np.mean(model(X).argmax(1) == y))
    assert len(history.plot().lines) == 4 and capsys.readouterr() == ("", "")


@pytest.mark.parametrize("seed", [1, None])
def test_a_resumed_run_equals_one_that_never_stopped(seed, tmp_path):
    whole, first, second = new_run(), new_run(), new_run(seed=7)
    for run, epochs in ((whole, 6), (first, 3)):
        np.random.seed(0)
        train(*run, epochs, seed=seed)
    mg.save(tmp_path / "run.npz", *first)
    mg.load(tmp_path / "run.npz", *second)
    train(*second, 3, seed=seed)
    assert weights(second[0]).tobytes() == weights(whole[0]).tobytes()


def test_the_first_format_still_opens():
    """The fixture holds `new_run()` after two epochs of `train`."""
    saved, again = new_run(seed=7), new_run()
    mg.load(Path(__file__).parent / "fixtures" / "checkpoint_v1.npz", *saved)
    train(*saved, 2)
    train(*again, 4)
    assert_close(weights(saved[0]), weights(again[0]), 1e-9)


def test_a_first_format_file_without_moments_for_frozen_parameters_still_opens():
    """The fixture holds this model after three steps."""

    def after(steps):
        model = nn.Sequential(nn.Linear(2, 3, seed=0), nn.Tanh(), nn.Linear(3, 1, seed=1))
        for p in model[0].parameters():
            p.requires_grad = False
        optimizer = optim.Adam(model.parameters(), 0.1)
        if steps < 5:
            mg.load(Path(__file__).parent / "fixtures" / "checkpoint_v1_frozen.npz", model, optimizer)
        mg.fit(model, np.eye(2), np.ones((2, 1)), loss=nn.mse, optimizer=optimizer, epochs=steps)
        return weights(model)

    assert_close(after(2), after(5), 1e-9)


def test_a_bad_file_is_named_and_changes_nothing(tmp_path):
    good = tmp_path / "good.npz"
    mg.save(good, *new_run(seed=1))
    (tmp_path / "truncated").write_bytes(good.read_bytes()[:-200])
    (tmp_path / "not a minigrad").write_text("a,b\n")
    np.savez(tmp_path / "not a minigrad checkpoint", header=np.ones(2))
    np.savez(tmp_path / "version 3", header='{"format": "minigrad checkpoint", "version": 3}')
    mg.save(tmp_path / "shape", *new_run(hidden=5))
    mg.save(tmp_path / "without optimizer", new_run()[0])
    other = new_run(seed=1)[0]
    mg.save(tmp_path / "SGD", other, optim.SGD(other.parameters()))
    model, optimizer, _ = new_run()
    for path in set(tmp_path.iterdir()) - {good}:
        with pytest.raises(ValueError, match=f": .*{path.stem}"):
            mg.load(path, model, optimizer)
    assert weights(model).tobytes() == weights(new_run()[0]).tobytes()


def test_a_crash_keeps_the_old_file(tmp_path, monkeypatch):
    def crash(file, **arrays):
        file.write(b"PK half")
        raise OSError("disk full")

    mg.save(tmp_path / "run.npz", {"w": mg.parameter(1)})
    before = (tmp_path / "run.npz").read_bytes()
    monkeypatch.setattr(np, "savez", crash)
    with pytest.raises(OSError, match="disk full"):
        mg.save(tmp_path / "run.npz", {"w": mg.parameter(2)})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_plain_arrays_and_kept_results_are_saved(tmp_path):
    class Scaler(nn.Module):
        def __init__(self):
            self.layer, self.mean = nn.Linear(3, 2), None

    model, restored = Scaler(), Scaler()
    with mg.no_grad():
        model.mean, model.last = X.mean(0), model.layer(X)
    mg.save(tmp_path / "model.npz", model)
    mg.load(tmp_path / "model.npz", restored)
    assert np.array_equal(restored.mean, X.mean(0)) and np.array_equal(restored.last, model.last)


def test_another_models_optimizer_is_refused():
    with pytest.raises(ValueError, match="none of this model's parameters"):
        train(new_run()[0], *new_run()[1:])


def test_numbers_beside_the_tensors_come_back(tmp_path):
    saved = {"w": mg.parameter([1, 2]), "epoch": 7, "best": np.float32(np.inf), "log": {1: ("a", None), "k": [0.5]}}
    mg.save(tmp_path / "run.npz", saved)
    restored = {"w": mg.parameter([0, 0]), "epoch": 0}
    mg.load(tmp_path / "run.npz", restored)
    assert repr(restored) == repr(saved)


@dataclass
class Scaler:
    shift: np.ndarray
    gain: mg.Tensor


class Keeper(nn.Module):
    def __init__(self, seed):
        self.layer, self.scaler = nn.Linear(3, 2, seed=seed), Scaler(np.full(3, seed), mg.parameter(seed + 1))
        self.noise, self.coin = np.random.RandomState(seed), random.Random(seed)
        self.mean, self.steps, self.losses, self.table = mg.tensor(np.zeros(2)), 0, [], (np.full(2, seed), "relu")

    def forward(self, x):
        h = self.layer(x - self.scaler.shift) * self.scaler.gain + self.noise.randn(2) + self.coin.gauss()
        self.mean, self.steps = 0.9 * self.mean + 0.1 * h.mean(0), self.steps + 1
        self.losses.append(h.sum().detach())
        return self.mean * self.steps + sum(self.losses) + self.table[0]


def test_all_that_a_module_keeps_comes_back(tmp_path):
    model, restored = Keeper(1), Keeper(2).eval()
    model(X), model(X)
    mg.save(tmp_path / "run.npz", model)
    mg.load(tmp_path / "run.npz", restored)
    assert not restored.training and np.array_equal(restored(X).data, model(X).data)


def test_a_state_dict_has_arrays_and_kept_results():
    model, restored = Keeper(1), Keeper(2)
    model.mean = model.layer(X).mean(0)
    restored.load_state_dict(model.state_dict())
    assert restored.scaler.shift.tolist() == [1, 1, 1] and np.array_equal(restored.mean.data, model.mean.data)
    with pytest.raises(ValueError, match="bias"):
        nn.Linear(3, 2, bias=False).load_state_dict(model.layer.state_dict())


def test_what_cannot_be_kept_is_named(tmp_path):
    w = mg.parameter(1)
    with pytest.raises(TypeError, match=r"frame \(of type DataFrame\), opt \(of type SGD\)"):
        mg.save(tmp_path / "run.npz", {"w": w, "frame": pd.DataFrame(X), "opt": optim.SGD([w]), "act": np.tanh})
    assert not any(tmp_path.iterdir())
    mg.save(tmp_path / "run.npz", (w, 7))
    with pytest.raises(ValueError, match="1 is in a tuple"):
        mg.load(tmp_path / "run.npz", (w, 0))


def test_a_first_format_file_with_all_its_kinds_of_entry_still_opens():
    """The fixture holds this model, with `shift` = [1, 2] and `last` = 2w, after a step. `amsgrad` was ignored."""
    model = {"w": mg.parameter([0, 0]), "shift": None, "rng": np.random.default_rng(), "old": np.random.RandomState(0)}
    optimizer = optim.Adam([{"params": [model["w"]], "amsgrad": True}])
    mg.load(Path(__file__).parent / "fixtures" / "checkpoint_v1_arrays.npz", model, optimizer)
    assert_close(model["w"].data, [2.9, 3.9], 1e-8)
    assert model["shift"].tolist() == [1, 2] and np.array_equal(model["last"].data, 2 * model["w"].data)
    assert model["rng"].random() == np.random.default_rng(5).random() and optimizer.lr == 0.1


def test_moments_go_only_to_the_parameters_that_they_were_saved_for(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    mg.save(tmp_path / "run.npz", model, optim.Adam(model[0].parameters()))
    with pytest.raises(ValueError, match=r"0\.weight where this one has .*1\.weight"):
        mg.load(tmp_path / "run.npz", model, optim.Adam(model[1].parameters()))


def test_a_state_dict_can_be_saved_for_its_model(tmp_path):
    best, model = nn.Linear(3, 2, seed=0).state_dict(), nn.Linear(3, 2, seed=1)
    mg.save(tmp_path / "best.npz", best)
    mg.load(tmp_path / "best.npz", model)
    np.testing.assert_array_equal(model.weight.numpy(), best["weight"])
    net = nn.Sequential(nn.Dropout(), model)
    optimizer = optim.Adam(net.parameters())
    mg.save(tmp_path / "run.npz", {"net": net.state_dict(), "epoch": 3}, optimizer)
    model.weight.assign(0)
    mg.load(tmp_path / "run.npz", run := {"net": net, "epoch": 0}, optimizer)
    assert run == {"net": net, "epoch": 3} and np.array_equal(model.weight.numpy(), best["weight"])
    with pytest.raises(TypeError, match="loading a state would cut"):
        mg.grad(lambda state: model.load_state_dict(state))(best)
