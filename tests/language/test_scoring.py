"""Log probabilities, against those of each text on its own."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from tokenizers import Tokenizer

from tests.language.checkpoints import CHOICES, pairs, saved, written
from tests.studies import cli
from tests.trained import plain_llama
from wideattn.language import packing
from wideattn.language.likelihood import Likelihood
from wideattn.language.packing import Text
from wideattn.model.architecture import Architecture
from wideattn.model.execution import Execution
from wideattn.parallel import mesh
from wideattn.parallel.sharded import ShardedModel
from wideattn.parallel.sizes import Sizes


def test_a_shared_context_is_in_its_row_once():
    texts = [Text((5, 6, 7, 1, 2), 2), Text((5, 6, 7, 3, 4), 2), Text((5, 6, 7, 1), 1)]
    (row,) = packing.rows(texts, range(3), 8, share=True)
    assert (row.tokens, row.depths, row.ends) == ([5, 6, 7, 1, 3], [0, 1, 2, 3, 3], [5, 5, 5, 4, 5])
    assert row.asked == {(2, 1): [2, 0], (3, 2): [0], (2, 3): [1], (4, 4): [1]}


@pytest.mark.parametrize(
    "settings",
    [
        {"block": "llama", "positions": "rotary", "qk_norm": True, "queries_per_key": 2},
        {"positions": "learned", "loop": {"repeats": 2}, "parameterisation": "completep"},
        {"ngrams": [2]},
    ],
    ids=["rotary", "learned and looped", "not as trees"],
)
def test_texts_together_score_as_each_does_alone(settings):
    sizes = {"layers": 2, "heads": 2, "width": 8, "vocabulary": 4, "classes": 3, "length": 20}
    config = Architecture(**sizes, pool="none", causal=True, **settings)
    model = ShardedModel(config, Execution(layout=mesh.layout_on(jax.devices()[:1], Sizes())))
    weights, rng = model.blueprint.initial(0), np.random.default_rng(0)
    tokens, lengths = rng.integers(1, 4, (300, 21)), rng.integers(2, 22, 300)
    texts = [Text(tuple(t[:n]), rng.integers(1, n)) for t, n in zip(tokens, lengths, strict=True)]
    likelihood = Likelihood(model)
    found = likelihood.of(weights, likelihood.unembedding(weights), [texts[:5], [], texts[5:]])

    logits = log_softmax(np.asarray(model.blueprint.model(weights)(tokens[:, :-1])), -1)
    for number, (own, scored) in enumerate(texts):
        places = np.arange(len(own) - 1)[-scored:]
        rows, ids = logits[number, places], tokens[number, places + 1] - 1
        expected = rows[np.arange(scored), ids].sum()
        assert found.log_probability[number] == pytest.approx(expected, abs=1e-4)
        assert found.is_greedy[number] == (rows.argmax(-1) == ids).all()


@pytest.mark.parametrize("adds_start", [False, True])
def test_items_are_tokenised_and_cut_as_in_lm_evaluation_harness(tmp_path, adds_start):
    config, tensors = saved(tmp_path / "model", adds_start=adds_start, max_position_embeddings=16)
    library = Tokenizer.from_file(str(tmp_path / "model/tokenizer.json"))
    rows = [*CHOICES, CHOICES[0] | {"query": "the plot is not dull and " * 5 + "it is"}]

    def log_probability(context, answer):
        own = library.encode(context.rstrip()).ids
        rest = library.encode(f"{context} {answer}").ids[len(own) :]
        ids = np.array([*(own or [0]), *rest][-17:])
        each = log_softmax(plain_llama.logits(config, tensors, ids[:-1]), -1)
        return each[np.arange(len(ids) - 1), ids[1:]][-len(rest) :].sum()

    file = written(tmp_path / "quiz.jsonl", rows)
    done = cli("evaluate", tmp_path / "model", "--tests", file, "--out", tmp_path / "out")
    assert done.returncode == 0 and "1 of the 4 items" in done.stderr, done.stderr
    items = pd.read_csv(tmp_path / "out/items.csv")
    for row, item in zip(rows, items.itertuples(), strict=True):
        each = [log_probability(row["query"], answer) for answer in row["choices"]]
        assert item.log_probability == pytest.approx(each[row["gold"]], abs=1e-3)
        assert item.correct == (np.argmax(each) == row["gold"])


def test_answers_longer_than_the_window_are_left_out_or_refused(tmp_path):
    saved(tmp_path / "model", max_position_embeddings=6)
    short = [{"sentence_good": "a film", "sentence_bad": "film a"}] * 2
    arguments = "evaluate", tmp_path / "model", "--out", tmp_path / "out", "--tests"
    done = cli(*arguments, written(tmp_path / "a.jsonl", [*short, *pairs(3, 0)]))
    assert done.returncode == 2 and "That of line 3 has" in done.stderr, done.stderr
    done = cli(*arguments, written(tmp_path / "a.jsonl", [*pairs(1, 0), *short]))
    assert done.returncode == 0 and "cannot hold the answers of 1 of the 3" in done.stderr
    assert pd.read_csv(tmp_path / "out/items.csv")["item"].tolist() == [1, 2]
