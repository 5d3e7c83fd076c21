"""The first six losses of each kind of model, as the first release computed them."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.studies import programs_for, tiny
from wideattn.config.sweep import expand
from wideattn.data import dataset
from wideattn.data.batches import batches_for

CASES = json.loads((Path(__file__).parent / "format-1-losses.json").read_text())
QUICK = ("pre-ln", "pairs", "positions")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_the_same_seed_gives_the_same_losses(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{n**2},{n**3},{n % 3}\n" for n in range(200))
    for file in ("pairs.csv", "pairs.txt"):
        Path(file).write_text(f"text,pair,label\n{rows}")
    as_plain_text = {"data.path": "pairs.txt"} if name == "lm" else {}  # as that release read it
    run = expand(tiny(CASES[name]["settings"] | as_plain_text))[0]
    programs, data = programs_for(run), dataset.load(run.study.data)
    state, losses = programs.training.initial(np.int32(0)), []
    for batch in batches_for(data, programs.train, 0, range(6)):
        state, metrics = programs.training.advance(
            state, [batch], *programs.training.scalars(0, 1e-2)
        )
        losses.append(metrics["loss"])
    assert data.fingerprint == CASES[name]["fingerprint"]
    assert sorted(state.weights) == CASES[name]["weights"].split()
    np.testing.assert_allclose(losses, CASES[name]["losses"], rtol=1e-4)
