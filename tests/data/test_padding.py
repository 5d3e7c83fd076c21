import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.studies import ONE_RUN, programs_for, tiny
from wideattn.config.sweep import expand
from wideattn.data import dataset, padding
from wideattn.data.batches import padded_lengths, training_batches
from wideattn.model.settings.attention import NAMES


@pytest.fixture(scope="module")
def short_texts(tmp_path_factory):
    """Settings for 400 texts of 1 to 12 bytes, and a few of 60."""
    rng, file = np.random.default_rng(0), tmp_path_factory.mktemp("texts") / "texts.csv"
    lengths = np.where(np.arange(400) % 50, rng.integers(3, 13, 400), 60)
    texts = ["".join(rng.choice(list("abcdefgh"), n)) for n in lengths]
    pd.DataFrame({"text": texts, "label": rng.integers(0, 2, 400)}).to_csv(file, index=False)
    return {"data.task": "text", "data.path": str(file), "data.length": 64}


@pytest.fixture
def compiling_is_free(monkeypatch):
    monkeypatch.setattr(padding, "_FEWEST_SPARED", 1)


def test_a_length_is_added_only_where_it_pays_for_its_compilation():
    longest = np.array([20] * 90 + [100] * 9 + [5000])
    assert padding.for_training(longest, 1000, 10**6) == [23, 103, 1000]
    assert padding.for_training(longest, 128, 10**5) == [23, 128]
    assert padding.for_training(longest, 128, 100) == [128]
    assert padding.for_training(np.full(9, 5000), 1000, 10**6) == [1000]
    assert len(padding.for_training(np.arange(4000), 4000, 10**9)) == 4


def test_inference_has_a_short_length_only_for_short_inputs():
    assert padding.for_inference(np.array([500, 3]), 1000) == [255, 511, 767, 1000]
    assert padding.for_inference(np.array([9, 9, 9, 90]), 128) == [31, 128]
    assert [padding.fitting([31, 128], n) for n in (0, 31, 32, 5000)] == [31, 31, 128, 128]


@pytest.mark.parametrize("grouped", [False, True])
def test_no_token_is_lost_and_every_host_pads_alike(short_texts, compiling_is_free, grouped):
    study = tiny(short_texts | {"train.group_lengths": grouped})
    split, steps = dataset.load(study.data).train, range(25)
    whole = list(training_batches(split, study.train, 3, steps))
    assert {one["tokens"].shape[1] for one in whole} == set(padded_lengths(split, study.train))
    assert len(padded_lengths(split, study.train)) > 1
    seen = sorted(bytes(row[row > 0]) for one in whole for row in one["tokens"])
    assert seen == sorted(bytes(row[row > 0]) for row in split.tokens())  # one epoch
    later = training_batches(split, study.train, 3, steps[10:], rows=slice(4, 8))
    for own, one in zip(later, whole[10:], strict=True):
        np.testing.assert_array_equal(own["tokens"], one["tokens"][4:])


def test_grouping_puts_similar_lengths_together_in_no_order(short_texts):
    study = tiny(short_texts | {"train.group_lengths": True})
    batches = training_batches(dataset.load(study.data).train, study.train, 0, range(25))
    lengths = np.array([(one["tokens"] > 0).sum(1) for one in batches])
    assert np.median(np.ptp(lengths, axis=1)) <= 1
    assert list(lengths.max(1)) != sorted(lengths.max(1))


def assert_padding_changes_no_loss(settings):
    run = expand(tiny(settings | {"shapes": ["2x1"]}))[0]
    programs, split = programs_for(run), dataset.load(run.study.data).train
    short = [
        batch | {"tokens": batch["tokens"][:, :15]}
        for batch in training_batches(split, programs.train, 0, range(3))
    ]

    def losses(padding):
        state, found = programs.training.initial(np.int32(0)), []
        for batch in short:
            padded = batch | {"tokens": np.pad(batch["tokens"], ((0, 0), (0, padding)))}
            state, metrics = programs.training.advance(
                state, [padded], *programs.training.scalars(0, 1e-2)
            )
            found += [metrics["loss"], metrics["gradient_norm"]]
        return found

    np.testing.assert_allclose(losses(0), losses(49), rtol=2e-3)


@pytest.mark.slow
def test_less_padding_changes_no_loss_under_dropout(short_texts):
    assert_padding_changes_no_loss(short_texts)


@pytest.mark.slow
@pytest.mark.parametrize("attention", NAMES[1:])
def test_less_padding_changes_no_loss_for_any_type(short_texts, attention):
    small = {"block": 4, "window": 4, "chunk": 4, "summary": 2}
    options = getattr(tiny().model, attention, None)
    own = {f"model.{attention}.{key}": n for key, n in small.items() if hasattr(options, key)}
    assert_padding_changes_no_loss(short_texts | own | {"model.attention": attention})


@pytest.mark.slow
def test_several_steps_a_call_take_batches_of_any_length(short_texts, compiling_is_free, tmp_path):
    def losses(steps_per_call):
        study = tiny(ONE_RUN | short_texts | {"train.steps_per_call": steps_per_call})
        wideattn.compare(study, tmp_path / str(steps_per_call))
        return wideattn.load_results(tmp_path / str(steps_per_call)).curves.loss

    np.testing.assert_allclose(losses(1), losses(4), rtol=1e-4)
