"""From a raw text to its label, by the ONNX exports of finished runs and of baselines.

python experiments/serving.py OUT.csv RUN... [--python ANOTHER/bin/python]

The exports are timed in turn, in one process. With `--python` that is of another environment, which
needs only onnxruntime, tokenizers and NumPy. If the first run is of a pretrained model, a
classifier of that model's static embeddings joins the table.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import wideattn
from wideattn.baselines.base import Texts, coefficients
from wideattn.classify.baselines.base import Bag, Terms
from wideattn.classify.baselines.frozen_encoder import FrozenEncoder
from wideattn.classify.baselines.strong import Strong
from wideattn.classify.onnx import export as for_onnx
from wideattn.data.dataset import Dataset
from wideattn.data.metrics import example_scores
from wideattn.profiling import hardware
from wideattn.store.owned import write_export
from wideattn.trained.run import TrainedRun

IN_THE_EXPORT = """
import json, sys, time, predict
classifiers, texts = list(map(predict.Classifier, sys.argv[1:])), json.load(sys.stdin)
labels = [one.logits(texts).argmax(1).tolist() for one in classifiers]
ms = [[] for _ in classifiers]
sample = texts[:: len(texts) // 1000 + 1]
for start in range(0, len(sample), 100):  # a hundred at a time, so that each has warm caches
    for classifier, own in zip(classifiers, ms):
        time.sleep(0.3)  # the last session's threads go on spinning for a while
        for text in sample[start : start + 100]:
            began = time.perf_counter()
            classifier.predict([text])
            own.append(1e3 * (time.perf_counter() - began))
print(json.dumps([labels, ms]))
"""


class StaticEmbeddings(FrozenEncoder):
    """The mean of what the encoder makes of each token alone, as in Model2Vec."""

    name = "static embeddings"

    @cached_property
    def table(self) -> np.ndarray:
        size = self._tokeniser.size
        alone = np.column_stack([np.arange(size), np.full(size, self._tokeniser.separator)])
        parts = np.array_split(alone, size // 500 + 1)
        return np.concatenate([self._encode(self._weights, part) for part in parts])

    def _features(self, texts: Texts) -> np.ndarray:
        each = (self._tokeniser.encode(one)[0][: self._config.length] for one in texts)
        return np.array([self.table[tokens].mean(0) for tokens in each])

    def as_model(self) -> Bag:
        weights, bias = coefficients(self._model, self._config.classes)
        by_token = self._scaler.transform(self.table) @ weights
        names = list(map(str, range(len(by_token))))
        return Bag([Terms("tokens", [1], names, [1] * len(names), norm=1)], by_token, bias)


def exports(runs: list[TrainedRun], data: Dataset) -> Iterator[tuple[str, for_onnx.Export]]:
    for run in runs:
        yield f"{run.study.name} {run.name}", for_onnx.of_run(run, False, 0)
    study = runs[0].study
    for kind in (StaticEmbeddings, Strong):
        if (baseline := kind(data, study.compare.metric, study.model.checkpoint)).suits():
            baseline.fit()
            yield baseline.name, for_onnx.of_baseline(baseline.as_model(), data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("runs", nargs="+", help="of the same data")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    runs = list(map(wideattn.load_run, options.runs))
    data, metric = runs[0].own_data(runs[0].study.data), runs[0].study.compare.metric
    texts, made = list(data.texts(data.test, keep_case=True)), dict(exports(runs, data))
    with tempfile.TemporaryDirectory() as folder:
        places = [Path(folder, str(number)) for number in range(len(made))]
        for place, export in zip(places, made.values(), strict=True):
            write_export(place, *export)
        line = [options.python, "-c", IN_THE_EXPORT, *places]
        printed = subprocess.check_output(line, cwd=places[0], input=json.dumps(texts), text=True)
    rows = [
        {
            "model": name,
            metric: example_scores(data.test.labels, np.array(labels), metric).mean(),
            "latency_ms": np.median(ms),
            "latency_p95_ms": np.percentile(ms, 95),
            "size_mb": sum(map(len, export.files.values())) / 1e6,
        }
        for (name, export), labels, ms in zip(made.items(), *json.loads(printed), strict=True)
    ]
    table = pd.DataFrame(rows).assign(processor=hardware.processor())
    table.to_csv(options.out, index=False, float_format="%.4g")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
