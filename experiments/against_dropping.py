"""The runs of a study of `reshape`, beside ShortGPT and plain dropping, on two kinds of text.

python experiments/against_dropping.py OUT.csv results/reshape reviews.jsonl

ShortGPT (Men et al., arXiv 2403.03853) drops the layers that turn the stream least, and plain
dropping the run of layers that does. The other text is JSON Lines, of which the start is read.
"""

import itertools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import wideattn
from wideattn.language.reshaping import groups
from wideattn.language.reshaping.survey import Survey
from wideattn.model.weights import Weights, blueprint_of, is_stacked
from wideattn.results import statistics
from wideattn.trained.run import TrainedRun

WINDOWS, AT_A_TIME = 32, 4


def windows_of(source: TrainedRun, other: str) -> dict[str, np.ndarray]:
    length, tokeniser = source.architecture.length, source.tokeniser
    with Path(other).open() as lines:
        texts = [json.loads(line)["text"] for line in itertools.islice(lines, 1000)]
    ids = np.concatenate([np.append(tokeniser.end, own) for own in tokeniser.ids(texts)])
    tokens = source.own_data(source.study.data).test.batch()["tokens"]
    found = {
        "own": tokens[tokens.all(1)],
        "other": 1 + ids[: -(len(ids) % length)].reshape(-1, length),
    }
    return {name: x[np.linspace(0, len(x) - 1, WINDOWS, dtype=int)] for name, x in found.items()}


def losses(run: TrainedRun, weights: Weights, windows: np.ndarray) -> np.ndarray:
    @jax.jit
    def of(weights: Weights, tokens: jax.Array) -> jax.Array:
        logits = blueprint_of(run.architecture).model(weights)(tokens)[:, :-1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:] - 1).mean(1)

    parts = np.split(windows.astype(np.int32), WINDOWS // AT_A_TIME)
    return np.concatenate([np.asarray(of(weights, part)) for part in parts])


def main(out: str, folder: str, other: str) -> None:
    study = wideattn.load_results(folder).study
    source, *runs = (wideattn.load_run(f"{folder}/runs/{shape}-seed0") for shape in study.shapes)
    survey = Survey(**json.loads(next(Path(folder).glob("reshaped/*/survey.json")).read_text()))
    turns, texts = [one["turn"] for one in survey.by_layer()], windows_of(source, other)
    base = {text: losses(source, source.weights, windows) for text, windows in texts.items()}
    rows = [{"shape": study.shapes[0], "text": text, "loss": x.mean()} for text, x in base.items()]
    for shape, run in zip(study.shapes[1:], runs, strict=True):
        layers, models = run.architecture.layers, {"wideattn": run.weights}
        kept = {
            "ShortGPT": np.sort(np.argsort(turns)[-layers:]),
            "plain dropping": np.array([one[0] for one in groups.with_one_run(survey, layers)]),
        }
        for method, own in (
            kept.items() if run.architecture.heads == source.architecture.heads else ()
        ):
            models[method] = {k: x[own] if is_stacked(k) else x for k, x in source.weights.items()}
        for (method, weights), text in itertools.product(models.items(), texts):
            each = losses(run, weights, texts[text])
            extra = statistics.over_examples((each - base[text])[None])
            rows.append(
                {"shape": shape, "text": text, "loss": each.mean(), "method": method}
                | {"extra": extra.mean, "low": extra.low, "high": extra.high}
            )
    pd.DataFrame(rows).round(4).to_csv(out, index=False)
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
