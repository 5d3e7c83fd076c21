from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.model import reference
from tests.model.models import assert_close
from tests.studies import ONE_RUN, curves_of, programs_for, tiny
from wideattn.config.sweep import expand
from wideattn.config.train import TrainConfig
from wideattn.data import dataset
from wideattn.data.batches import training_batches
from wideattn.inference.evaluation import score
from wideattn.model.weights import weights_of
from wideattn.objectives.classification import Classification
from wideattn.training.optimisers import schedule
from wideattn.training.programs import Programs


def trained(overrides):
    run = expand(tiny(overrides))[0]
    programs, losses = programs_for(run), []
    state = programs.training.initial(np.int32(0))
    for batch in training_batches(dataset.load(run.study.data).train, programs.train, 0, range(4)):
        state, metrics = programs.training.step(programs.architecture.length)(
            state, programs.layout.put(batch, 8), *programs.training.scalars(0, 1e-3)
        )
        losses.append(metrics["loss"])
    return losses, state.weights


def assert_scores_are_of(found, logits):
    chances, table = reference.softmax(logits), found.examples
    np.testing.assert_array_equal(table.prediction, chances.argmax(1))
    assert_close(table.probability.to_numpy(), chances.max(1), 1e-4)
    assert_close(found.scores["loss"], -np.log(chances[range(len(table)), table.label]).mean())


def test_accumulation_changes_nothing_even_with_dropout():
    assert_close(trained({"train.accumulate": 4}), trained({}))


def test_class_weights_weigh_the_loss_and_the_gradients_norm_is_logged():
    study = tiny({"shapes": ["1x2"], "model.dropout": 0, "model.attention_dropout": 0})
    programs, split = programs_for(expand(study)[0]), dataset.load(study.data).train
    balanced = study.train.model_copy(update={"class_weight": "balanced"})
    batch = next(training_batches(split, balanced, 0, range(1)))
    state = programs.training.initial(np.int32(0))
    chances = reference.softmax(
        reference.logits(state.weights, programs.architecture, batch["tokens"])
    )
    weights = len(split) / 10 / np.bincount(split.labels)[batch["targets"]]
    expected = np.mean(-weights * np.log(chances[range(8), batch["targets"]]))
    state, metrics = programs.training.step(programs.architecture.length)(
        state, programs.layout.put(batch, 8), *programs.training.scalars(0, 0)
    )
    assert_close(metrics["loss"], expected)
    # After one step, Adam's momentum is a tenth of the gradient.
    squares = sum((np.asarray(x) ** 2).sum() for x in state.optimiser[0].mu.values())
    assert_close(metrics["gradient_norm"], 10 * squares**0.5)


def test_evaluation_scores_every_example_once_with_the_weights_of_build_model():
    study = tiny({"shapes": ["1x2"]})
    programs, test = programs_for(expand(study)[0]), dataset.load(study.data).test
    assert len(test) % study.train.batch
    found = score(
        programs.inference, programs.training.initial(np.int32(3)).weights, test, "accuracy"
    )
    weights = weights_of(wideattn.build_model(study, "1x2", seed=3))
    assert_scores_are_of(found, reference.logits(weights, programs.architecture, test.tokens()))


@pytest.mark.parametrize(("name", "later"), [("rsqrt", 0.5), ("constant", 1.0), ("cosine", 0.5)])
def test_the_rate_rises_to_its_peak_and_then_follows_the_schedule(name, later):
    train = TrainConfig(steps=69, warmup=10, schedule=name)
    shares = schedule(train, np.array([1, 5, 10, 40]) - 1)
    np.testing.assert_allclose(shares, [0.1, 0.5, 1, later], rtol=1e-6)


def test_wsd_holds_the_rate_and_lowers_it_over_the_last_steps():
    shares = schedule(TrainConfig(steps=20, warmup=2, schedule="wsd"), np.arange(20))
    np.testing.assert_allclose(shares, [0.5, *[1] * 15, 0.8, 0.6, 0.4, 0.2], rtol=1e-6)
    longer = schedule(TrainConfig(steps=8, warmup=2, schedule="wsd", decay_share=0.5), np.arange(8))
    np.testing.assert_allclose(longer, [0.5, 1, 1, 1, 0.8, 0.6, 0.4, 0.2], rtol=1e-6)


@pytest.mark.slow
def test_several_steps_a_call_log_and_learn_the_same(tmp_path):
    curves = []
    for count in (1, 3):  # 3 divides neither eval_every nor checkpoint_every
        wideattn.compare(tiny(ONE_RUN | {"train.steps_per_call": count}), tmp_path / str(count))
        curves.append(curves_of(tmp_path / f"{count}/runs/1x2-seed0"))
    pd.testing.assert_frame_equal(*curves, rtol=1e-4)


def test_evaluation_pads_short_examples_less_and_gives_the_same_logits():
    study = tiny({"shapes": ["2x1"], "data.length": 300, "data.train_examples": 20})
    programs, test = programs_for(expand(study)[0]), dataset.load(study.data).test
    weights = programs.training.initial(np.int32(0)).weights
    found = score(programs.inference, weights, test, "accuracy")
    assert_scores_are_of(found, reference.logits(weights, programs.architecture, test.tokens()))


def test_a_batch_carries_any_array_that_its_objective_asks_for():
    class Imitation(Classification):
        def of_an_example(self, length):
            return super().of_an_example(length) | {"wanted": jax.ShapeDtypeStruct((10,), "f")}

        def training_losses(self, model, batch, noise, config):
            return {"loss": batch["wanted"].mean(1) - batch["targets"]}

    run = expand(tiny(ONE_RUN | {"train.accumulate": 2, "train.steps_per_call": 2}))[0]
    usual, split = programs_for(run), dataset.load(run.study.data).train
    wanted = np.float32(split.labels[:, None] + np.full(10, 3))
    split = replace(split, by_example=split.by_example | {"wanted": wanted})
    objective = Imitation(run.study.data)
    training = Programs(replace(usual.spec, objective=objective)).training
    batches = list(training_batches(split, usual.train, 0, range(2)))
    _, metrics = training.advance(training.initial(np.int32(0)), batches, *training.scalars(0, 0))
    assert list(metrics["loss"]) == [3, 3]
