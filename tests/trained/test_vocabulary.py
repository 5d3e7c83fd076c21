import json

import pytest

import wideattn
from tests.data.files import imdb_folder
from tests.studies import ONE_RUN, tiny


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
