import jax
import numpy as np
import pytest

from tests.model.models import architecture, assert_close, random_weights
from wideattn.config.data import DataConfig
from wideattn.config.train import TrainConfig
from wideattn.model.weights import Blueprint
from wideattn.objectives.classification import Classification
from wideattn.training import sparse_rows
from wideattn.training.sparse_rows import TABLE
from wideattn.training.step import Trainer

BERT = {"embedding": "bert", "block": "post-ln", "head": "linear", "separator": 3, "layers": 1}
BATCH = {
    "tokens": np.array([[7, 9, 3, 7, 3], [39, 1, 3, 0, 0]], np.uint16),
    "targets": np.array([0, 2]),
    "weights": np.ones(2, np.float32),
}


def trainer(vocabulary, **settings):
    train = TrainConfig(batch=2, warmup=0, clip=0.1, embedding_rate=4, **settings)
    config = architecture(**BERT, vocabulary=vocabulary)
    train = train.model_copy(update={"sparse_rows": sparse_rows.are_used(train, config)})
    return Trainer(Blueprint(config), Classification(DataConfig()), train)


@pytest.mark.parametrize("settings", [{}, {"optimiser": "lion", "accumulate": 2}])
def test_used_rows_move_as_in_the_whole_table_and_the_others_stay(settings):
    def after_two_steps(sparse):
        own = trainer(40, sparse_rows=sparse, **settings)
        state, step = (
            own.starting_from(random_weights(own.blueprint.architecture)),
            jax.jit(own.step),
        )
        first, _ = step(state, BATCH, 0, 1e-2)
        second, metrics = step(first, BATCH, 0, 1e-2)
        return state.weights[TABLE], jax.device_get(second.weights), metrics

    (before, dense, expected), (_, sparse, metrics) = map(after_two_steps, (False, True))
    unused = ~np.isin(np.arange(40), BATCH["tokens"])
    dense[TABLE] = np.where(unused[:, None], before, dense[TABLE])
    assert_close((sparse, metrics), (dense, expected))


def test_a_step_of_a_large_table_computes_no_more_than_that_of_a_small_one():
    def cost(vocabulary):
        own = trainer(vocabulary)
        state = jax.eval_shape(own.initial, 0)
        return jax.jit(own.step).lower(state, BATCH, 0, 1e-2).cost_analysis()["flops"]

    assert cost(250_000) < cost(1000)
