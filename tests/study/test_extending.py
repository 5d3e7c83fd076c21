"""The examples of docs/guides/extending.md, as they stand there."""

import json
import re
import sys

import jax
import numpy as np
import pytest

import wideattn
from tests.model.models import (
    architecture,
    assert_close,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from tests.studies import ONE_RUN, TINY, cli, tiny
from wideattn.data import dataset
from wideattn.model import counts
from wideattn.model.weights import Blueprint
from wideattn.system.errors import UserError

MANUAL = (TINY.parents[1] / "docs/guides/extending.md").read_text()
EXAMPLES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", MANUAL, re.DOTALL))
MORE = """
from flax import nnx
from wideattn.data import Example, Signature, Source, Task
from wideattn.model.blocks import Block

class Convolving(Block):
    def __init__(self, config, rngs):
        super().__init__(config, rngs)
        self.convolution = nnx.Conv(config.width, config.width, 3, rngs=rngs)

    def __call__(self, x, context):
        x += self.attention(x, context)
        return x + self.convolution(x * context.valid[..., None])

def of(make, **traits):
    def read(config):
        return Source(map(make, range(1, 200)), ["a", "b"], "made up")
    return Task(read, Signature(200, 2), **traits)

PADDING = of(lambda n: Example("train", ([n, 0],)))
LABEL = of(lambda n: Example("train", ([n],), 2))
BARE = of(lambda n: Example("train", [n]))
SPLIT = of(lambda n: Example("dev", ([n],)))
SPARSE = of(lambda n: Example("train", ([n, 1, 2],), targets=[-1, n % 2, -1]), per_position=True)
"""


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, source in (EXAMPLES | {"more": MORE}).items():
        (tmp_path / f"{name}.py").write_text(source)
        sys.modules.pop(name, None)


def test_each_example_is_short():
    assert list(EXAMPLES) == ["my_block", "post_ln", "my_optimiser", "my_task"]
    assert all(len(source.splitlines()) < 30 for source in EXAMPLES.values())


def test_a_block_an_optimiser_and_a_task_train_together_and_join_the_record(tmp_path):
    own = {"model.block": "my_block:SwiGLU", "data.task": "my_task:MAJORITY"}
    own |= {"train.optimiser": "my_optimiser:nesterov", "train.clip": 1.0, "train.batch": 32}
    own |= {"train.steps": 300, "train.eval_every": 300, "train.checkpoint_every": 300}
    own |= {"train.learning_rate": 0.1, "model.positions": "none", "model.dropout": 0}
    results = wideattn.compare(tiny(ONE_RUN | own), "out")
    run = wideattn.load_run("out/runs/1x2-seed0")
    assert results.test_accuracy[0] > 0.85
    assert results.parameters[0] == sum(x.size for x in run.weights.values())
    assert list(run.predict(["1 " * 16, "0 " * 16]).label) == ["ones", "zeros"]

    (recorded,) = json.loads((tmp_path / "out/runs/1x2-seed0/run.json").read_text())["code"]
    assert set(recorded) == {"wideattn", "my_block", "my_optimiser", "my_task"}
    (tmp_path / "my_optimiser.py").write_text(EXAMPLES["my_optimiser"].replace("0.9", "0.8"))
    assert "my_optimiser changed after the runs were trained" in cli("report", "out").stdout


def test_a_gate_is_counted():
    plain, gated = architecture(), architecture(block="my_block:SwiGLU")
    gate = plain.width * plain.mlp_dim
    assert counts.parameters(gated) - counts.parameters(plain) == 2 * (gate + plain.mlp_dim)
    for fast, rows in ((False, 2 * 41), (True, 41 + 1)):
        more = counts.forward_flops(gated, fast) - counts.forward_flops(plain, fast)
        assert more == 2 * rows * gate


def test_a_convolution_is_counted_on_every_row():
    a = architecture(block="more:Convolving", layers=1)
    attention = 4 * 41 * 16 * 12 + 2 * 41 * 41 * 12
    head = 16 * 12 + 12 * 3
    assert counts.forward_flops(a, fast=True) == 2 * (attention + 41 * 3 * 16 * 16 + head)


@pytest.mark.parametrize("block", ["post_ln:PostLN", "more:Convolving"])
def test_one_layer_reads_out_fast_what_it_computes_in_full(block):
    fast, full = (architecture(block=block, layers=1, fast_readout=on) for on in (True, False))
    inputs = random_weights(fast), tokens_of([23, 9, 1, 0])
    assert_close(logits_and_gradients(fast, *inputs), logits_and_gradients(full, *inputs))


def test_flaxs_own_layers_work_in_bfloat16():
    blueprint = Blueprint(architecture(block="more:Convolving", dtype="bfloat16"))
    found = jax.eval_shape(lambda: blueprint.model(blueprint.initial(0))(tokens_of([5])))
    assert found.shape == (1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("block", ["my_block:SwiGLU", "post_ln:PostLN"])
def test_a_block_obeys_the_laws(block):
    checked = cli("check-attention", block)
    assert (checked.returncode, checked.stdout.count("ok  ")) == (0, 7), checked.stdout


@pytest.mark.slow
def test_positions_without_a_target_are_not_scored():
    study = tiny(ONE_RUN | {"data.task": "more:SPARSE", "model.pool": "none"})
    wideattn.compare(study, "out")
    run, test = wideattn.load_run("out/runs/1x2-seed0"), dataset.load(study.data).test
    chances = np.asarray(jax.nn.softmax(jax.jit(lambda x: run.model(x))(test.tokens())[:, 1]))
    targets = test.tokens()[:, 0] % 2
    assert_close(run.result["test_loss"], -np.log(chances[range(len(test)), targets]).mean())
    assert run.result["test_accuracy"] == (chances.argmax(1) == targets).mean()


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("model.block", "sandwich", "the blocks are pre-ln"),
        ("model.block", "my_optimiser:nesterov", "must be a subclass"),
        ("model.block", "more:Block", "must define after_attention"),
        ("model.block", "my_block:Absent", "has no attribute"),
        ("train.optimiser", "adam", "the optimisers are adamw"),
        ("train.optimiser", "my_block:SwiGLU", "a function of the learning rate"),
        ("train.optimiser", "optax:constant_schedule", "must return an optax"),
        ("data.task", "imdb", "the tasks are imdb-byte"),
        ("data.task", "my_task:read", "must be an instance"),
        ("data.task", "more:PADDING", "Example 1 of .* 0 is padding"),
        ("data.task", "more:LABEL", "labels go from 0 to 1"),
        ("data.task", "more:BARE", "a tuple of 1 input"),
        ("data.task", "more:SPLIT", "the splits are train"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(key, name, message, tmp_path):
    with pytest.raises(UserError, match=message):
        wideattn.compare(tiny(ONE_RUN | {key: name}), "out")
    assert not (tmp_path / "out").exists()
