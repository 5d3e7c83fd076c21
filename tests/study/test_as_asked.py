"""What was asked for is what runs, and what is recorded."""

import random
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from etils import epath

import wideattn
from tests.report.folders import made_up
from tests.studies import ONE_RUN, TINY, tiny
from wideattn.config.keys import defaults, settings_of
from wideattn.config.loading import read_study
from wideattn.config.sweep import expand
from wideattn.data import dataset
from wideattn.model.weights import weights_of
from wideattn.report import publish
from wideattn.store.provenance import code_of
from wideattn.store.study_folder import StudyFolder
from wideattn.study import runner
from wideattn.study.plan import cautions
from wideattn.system.errors import UserError
from wideattn.training.spec import resolve

OWN = """
import jax
from wideattn.model.blocks import Dense, PostLN, PreLN

class Post(PostLN):
    pass

class Gated(PreLN):
    def __init__(self, config, rngs):
        super().__init__(config, rngs)
        self.gate = Dense(config.width, config.mlp_dim, ("width", "mlp"), rngs)

    def hidden(self, z):
        return jax.nn.silu(self.gate(z)) * self.mlp_in(z)
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("asked_blocks.py").write_text(OWN)
    yield
    for name in [name for name in sys.modules if name.startswith("asked_")]:
        del sys.modules[name]


def runs_of(study, key):
    """Each run's settings and its rival's, but for the setting that only says how to find them."""
    return [
        [settings_of(one.study) | {key: None} for one in (run, run.reference) if one]
        for run in expand(study)
    ]


def other_values(key, value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [2 * value, 4 * value, value + 2]
    named = {"hold": ["none"], "train.equal": ["flops"], "model.block": ["parallel"]}
    return named.get(key, [2])


@pytest.mark.parametrize(
    "family",
    [{}, {"hold": "params", "depths": [2, 1], "parameters": 60_000}],
    ids=["shapes", "depths"],
)
def test_a_swept_value_gives_the_runs_that_it_gives_alone_for_every_key(family):
    base, compared, rng = settings_of(read_study(TINY, family)), set(), random.Random(0)
    for key in defaults():
        value = rng.choice(other_values(key, base[key]))
        with suppress(UserError):  # a refusal is no wrong run
            alone, swept = (
                read_study(TINY, family | {"seeds": [0]} | change)
                for change in ({key: value}, {f"sweep.{key}": [value]})
            )
            assert runs_of(swept, key) == runs_of(alone, key), key
            compared.add(key)
    assert {"model.width", "model.head_dim", "train.steps"} <= compared
    assert len(compared) > 40


def test_each_point_of_a_sweep_gets_the_length_that_it_would_alone(tmp_path):
    rows = "".join(f"{'some words ' * 4}{n},{n % 2}\n" for n in range(100))
    (tmp_path / "a.csv").write_text(f"text,label\n{rows}")
    base = {"data.path": tmp_path / "a.csv", "shapes": ["1x8"], "seeds": [0]}
    swept = wideattn.load_study("classify", base | {"sweep.data.tokens": ["byte", "word"]})
    folder = StudyFolder(epath.Path(tmp_path / "out"))
    folder.claim(swept)
    alone = [wideattn.load_study("classify", base | {"data.tokens": t}) for t in ("byte", "word")]
    lengths = [run.study.data.length for run in expand(folder.study())]
    assert lengths == [study.data.length for study in alone] == [47, 15]


def test_a_sweep_of_sizes_is_reported_by_each_sizes_own_shapes(tmp_path):
    sizes = {"hold": "params", "depths": [2, 1], "parameters": 60_000}
    study = tiny(sizes | {"sweep.parameters": [60_000, 240_000]})
    results = publish.report(made_up(tmp_path, study, lambda run: (0.8, 0.8)))
    assert list(results["shape"].unique()) == ["2x15", "1x22", "2x31", "1x43"]
    assert (set(results.parameters), set(results["sweep.parameters"])) == ({9}, {60_000, 240_000})
    assert list(pd.read_csv(tmp_path / "comparison.csv").reference) == ["2x15", "2x31"]


def test_a_block_that_builds_its_own_attention_refuses_another(own):
    study = tiny({"model.block": "asked_blocks:Post", "model.attention": "linear"})
    with pytest.raises(UserError, match=r"cannot be had with asked_blocks:Post"):
        wideattn.build_model(study, "2x1")


def test_equal_parameters_are_counted_on_ones_own_block(own):
    sizes = {"hold": "params", "depths": [2, 1], "parameters": 200_000}
    study = tiny(sizes | {"model.block": "asked_blocks:Gated", "model.mlp_dim": 32})
    for shape in study.family:
        weights = weights_of(wideattn.build_model(study, str(shape)))
        matrices = sum(x.size for name, x in weights.items() if "blocks." in name and x.ndim > 2)
        assert matrices == pytest.approx(200_000, rel=0.03)


def test_the_hash_covers_a_helper_in_the_users_next_file(own):
    Path("asked_child.py").write_text("from asked_blocks import Gated\nclass Block(Gated): ...\n")
    run = expand(read_study(TINY, {"model.block": "asked_child:Block"}))[0]
    before = code_of(run)
    Path("asked_blocks.py").write_text(OWN + "# a comment\n")
    assert code_of(run) == before
    Path("asked_blocks.py").write_text(OWN.replace("silu", "relu"))
    assert code_of(run) != before


def test_a_started_folder_refuses_a_change_and_names_the_command_that_goes_on(tmp_path):
    made_up(tmp_path, tiny(), lambda run: (0.8, 0.8))
    with pytest.raises(UserError, match=f"study: train.clip .* `wideattn compare {tmp_path}` goes"):
        wideattn.compare(tiny({"train.clip": 1}), tmp_path)


def test_of_two_studies_that_start_together_one_is_refused(tmp_path, monkeypatch):
    both_checked, refusals = threading.Barrier(2), []
    monkeypatch.setattr("wideattn.study.plan._check_hosts_agree", lambda *_: both_checked.wait(60))

    def stop_before_training(*_):
        raise InterruptedError

    def start(study):
        with suppress(InterruptedError):
            try:
                wideattn.compare(study, tmp_path)
            except UserError as error:
                refusals.append(str(error))

    monkeypatch.setattr(runner, "Worker", stop_before_training)
    studies = [tiny(ONE_RUN | {"seeds": [n], "train.steps": 5 + n}) for n in (0, 1)]
    threads = [threading.Thread(target=start, args=(study,)) for study in studies]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(refusals) == 1
    assert "holds another study: train.steps" in refusals[0]


def test_thousands_of_passes_over_the_data_get_a_warning():
    def warnings(steps):
        run = expand(tiny({"train.steps": steps}))[0]
        return " ".join(cautions(resolve(run), dataset.load(run.study.data)))

    assert "over the 200 examples 2,000 times" in warnings(50_000)
    assert "passes over" not in warnings(500)
