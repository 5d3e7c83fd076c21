import pytest

from wideattn.baselines import fit_all
from wideattn.classify.baselines.strong import Strong
from wideattn.config.data import DataConfig
from wideattn.data import dataset


def accuracies(config):
    data = dataset.load(config)
    return {
        name: (x == data.test.labels).mean() for name, x in fit_all(data, "accuracy")[0].items()
    }


def test_listops_baselines_score_what_is_known_of_them():
    found = accuracies(DataConfig(task="listops", length=2000, train_examples=2000))
    assert found["commonest label"] == pytest.approx(0.17, abs=0.03)
    assert found["first token"] == pytest.approx(0.37, abs=0.04)


@pytest.mark.slow
def test_byte_frequencies_on_real_reviews(real_data, monkeypatch):
    monkeypatch.setattr(Strong, "suits", lambda _: False)  # it takes minutes
    found = accuracies(DataConfig(path=str(real_data / "aclImdb_v1.tar.gz")))
    assert found["commonest label"] == 0.5
    assert found["token frequencies"] == pytest.approx(0.645, abs=0.01)
    assert found["TF-IDF"] == pytest.approx(0.884, abs=0.005)
