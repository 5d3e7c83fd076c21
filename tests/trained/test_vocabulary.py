import json

import jax
import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.data.files import imdb_folder
from tests.studies import ONE_RUN, tiny
from wideattn.data import dataset


@pytest.mark.slow
def test_a_run_on_fewer_words_than_its_vocabulary_has_room_for_opens(tmp_path):
    data = {"task": "imdb-word", "path": str(imdb_folder(tmp_path)), "vocabulary": 500}
    wideattn.compare(tiny(ONE_RUN | {"data": data}), tmp_path / "out")
    folder = tmp_path / "out/runs/1x2-seed0"
    words = json.loads((folder / "vocabulary.json").read_text())
    assert len(words) < 500
    run = wideattn.load_run(folder)
    assert run.words == words
    assert run.predict(["fine café"]).label[0] in ("neg", "pos")


@pytest.mark.slow
def test_a_vocabulary_of_250_000_words_keeps_them_apart(tmp_path):
    """All words are equally rare, so the two that sort last have the highest ids."""
    filler = np.arange(250_000).reshape(250, -1)
    texts = [" ".join(f"w{n}" for n in row) for row in filler]
    rows = {"text": [*texts, "zfine", "zdull"], "label": [*"ab" * 125, "a", "b"]}
    pd.DataFrame(rows).to_csv(tmp_path / "train.csv", index=False)
    for name in ("validation", "test"):
        held_out = {"text": ["zfine w0", "zdull w0"], "label": ["a", "b"]}  # not copies
        pd.DataFrame(held_out).to_csv(tmp_path / f"{name}.csv", index=False)
    words = {"data.task": "text", "data.path": tmp_path, "data.tokens": "word"}
    study = tiny(ONE_RUN | words | {"data.vocabulary": 300_000, "data.train_examples": "all"})
    out = tmp_path.with_name(f"{tmp_path.name}-out")
    wideattn.compare(study, out)
    run = wideattn.load_run(out / "runs/1x2-seed0")
    assert sorted(dataset.load(study.data).test.tokens()[:, 0]) == [250_002, 250_003]
    expected = jax.nn.softmax(run.model(np.array([[250_003], [250_002]])))
    found = run.predict(["zfine", "zdull"])[["p(a)", "p(b)"]]
    np.testing.assert_allclose(found, expected, atol=1e-5)
