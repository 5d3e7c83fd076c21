"""Classifies texts with the model in this folder. It needs onnxruntime, tokenizers and NumPy.

python predict.py "a text" "another"    # a line of JSON for each; pairs go two at a time
Classifier(folder).predict(["a text"])  # in your own program
"""

import json
import math
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

Input = str | Sequence[str]
"""A text, or a pair."""
Features = dict[int, float]
BATCH = 32
MOST_PAIRS = 2**20  # of positions in a batch, since attention's memory grows with them


class Classifier:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.config = json.loads(Path(folder, "config.json").read_bytes())
        self.session = onnxruntime.InferenceSession(str(Path(folder, "model.onnx")))
        self.tokenizer: Any = None  # a model of bytes has none
        if self.config["tokens"] != "byte":
            self.tokenizer = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
            if hasattr(self.tokenizer, "compile"):  # from tokenizers 1.0 on
                self.tokenizer = self.tokenizer.compile()
        self.blocks: list[dict[str, Any]] = []  # only a linear model of terms has any
        if self.config.get("terms"):
            self.blocks, self.features = json.loads(Path(folder, "terms.json").read_bytes()), 0
            for block in self.blocks:
                places = enumerate(zip(block["terms"], block["idf"], strict=True), self.features)
                block["known"] = {term: (feature, idf) for feature, (term, idf) in places}
                self.features += len(block["terms"])

    def predict(self, inputs: Iterable[Input]) -> list[dict[str, Any]]:
        """The label is None where its probability is below `abstain_below` in config.json."""
        inputs, found = _listed(inputs), []
        threshold, blank = self.config["abstain_below"], set(self.config["blank_tokens"])
        for given, chances in zip(inputs, self.probabilities(inputs), strict=True):
            best = int(chances.argmax())
            sure = chances[best] >= threshold
            if threshold and any(blank.issuperset(ids) for ids in self.encode(given)):
                sure = False  # it is empty, or all unknown
            label = self.config["labels"][best] if sure else None
            found.append({"label": label, "probability": float(chances[best])})
        return found

    def probabilities(self, inputs: Iterable[Input]) -> np.ndarray:
        """A row an input, and a column for each of `labels` in config.json."""
        logits = self.logits(inputs)
        odds = np.exp((logits - logits.max(1, keepdims=True)) / self.config["temperature"])
        return odds / odds.sum(1, keepdims=True)

    def logits(self, inputs: Iterable[Input]) -> np.ndarray:
        if self.blocks:
            rows = [self._linear(one) for one in _listed(inputs)]
            return np.array(rows, float).reshape(len(rows), len(self.config["labels"]))
        encoded = [self.encode(one) for one in _listed(inputs)]
        lengths = [max(1, *map(len, sides)) for sides in encoded]
        logits = np.empty((len(encoded), len(self.config["labels"])))
        for batch in _batches(lengths):
            tokens = np.zeros((len(batch), len(encoded[0]), lengths[batch[-1]]), np.int64)
            for row, example in enumerate(batch):
                for side, ids in enumerate(encoded[example]):
                    tokens[row, side, : len(ids)] = ids
            given = tokens[:, 0] if tokens.shape[1] == 1 else tokens
            logits[batch] = self.session.run(None, {"tokens": given})[0]
        return logits

    def encode(self, given: Input) -> list[list[int]]:
        """The sequences that the model reads. 0 is padding."""
        return self._sequences(self._texts(given))

    def _sequences(self, texts: list[str]) -> list[list[int]]:
        sides = list(map(self._ids, texts))
        length, separator = self.config["length"], self.config["separator"]
        if not separator:
            return [ids[:length] for ids in sides]
        if len(sides) == 1:
            return [[*sides[0][: length - 1], separator]]
        # A pair is one sequence, of which the longer text is cut first.
        between = [separator] * self.config["separators_between"]
        (a, b), room = sides, length - 1 - len(between)
        shorter = min(len(a), len(b), room // 2)
        of_a, of_b = (room - shorter, shorter) if len(a) > len(b) else (shorter, room - shorter)
        return [[*a[:of_a], *between, *b[:of_b], separator]]

    def _texts(self, given: Input) -> list[str]:
        texts: Any = list(given) if isinstance(given, tuple | list | np.ndarray) else [given]
        if len(texts) != self.config["texts"] or not all(isinstance(one, str) for one in texts):
            raise ValueError(
                f"Each input must be {self.config['texts']} text(s), not {given!r:.60}."
            )
        if self.config["normalise"]:
            texts = [unicodedata.normalize("NFC", text.strip()) for text in texts]
        if self.config["lowercase"]:
            texts = [unicodedata.normalize("NFC", text.casefold()) for text in texts]
        return [text.lower() for text in texts] if self.config.get("lower") else texts

    def _ids(self, text: str) -> list[int]:
        utf8 = text.encode()  # which refuses half of a character
        if self.tokenizer is None:
            return [byte + 1 for byte in utf8[: self.config["length"]]]
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _linear(self, given: Input) -> np.ndarray:
        """The logits of a linear model, which takes the features that are not 0."""
        texts = self._texts(given)
        sides = list(map(self._features, self._sequences(texts), texts))
        values = sides[0] if len(sides) == 1 else _compared(sides[0], sides[1], self.features)
        values = values or {0: 0.0}
        arrays = np.array([list(values)], np.int64), np.array([list(values.values())], np.float32)
        return self.session.run(None, {"tokens": arrays[0], "values": arrays[1]})[0][0]

    def _features(self, ids: list[int], text: str) -> Features:
        found: Features = {}
        for block in self.blocks:
            weighted = {}
            for term, count in Counter(_terms(block, ids, text)).items():
                if known := block["known"].get(term):
                    feature, idf = known
                    weighted[feature] = idf * (1 + math.log(count) if block["sublinear"] else count)
            norm = sum(value ** block["norm"] for value in weighted.values()) ** (1 / block["norm"])
            found |= {feature: value / norm for feature, value in weighted.items()}
        return found


def _terms(block: dict[str, Any], ids: list[int], text: str) -> list[str]:
    """Runs of so many tokens, or of so many characters of a word."""
    if block["of"] == "tokens":
        names = list(map(str, ids or [0]))
        return [
            " ".join(names[i : i + n]) for n in block["sizes"] for i in range(len(names) - n + 1)
        ]
    words = [f" {word} " for word in text.split()]
    return [
        word[i : i + n] for word in words for n in block["sizes"] for i in range(len(word) - n + 1)
    ]


def _compared(a: Features, b: Features, size: int) -> Features:
    """A pair's features: those of each text, their gaps, their products, and the sum of these."""
    gaps = {feature: abs(a.get(feature, 0) - b.get(feature, 0)) for feature in a | b}
    products = {feature: a[feature] * b[feature] for feature in a.keys() & b.keys()}
    parts = enumerate([a, b, gaps, products, {0: sum(products.values())}])
    return {at * size + feature: value for at, part in parts for feature, value in part.items()}


def _listed(inputs: Iterable[Input]) -> list[Input]:
    if hasattr(inputs, "columns"):  # iterating over a DataFrame would give the columns' names
        raise ValueError("Give the table's column of texts, or for pairs zip(a, b).")
    return [inputs] if isinstance(inputs, str) else list(inputs)


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Inputs of similar length, the longest last, and fewer of them the longer they are."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) == BATCH or (len(batch) + 1) * lengths[index] ** 2 > MOST_PAIRS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


if __name__ == "__main__":
    texts = sys.argv[1:]
    if texts in (["-h"], ["--help"]):
        print(__doc__)
        sys.exit()
    classifier = Classifier()
    each = classifier.config["texts"]
    if not texts or len(texts) % each:
        sys.exit(f"usage: python predict.py TEXT... ({each} for each input, in quotes)")
    try:
        for line in classifier.predict([texts[i : i + each] for i in range(0, len(texts), each)]):
            print(json.dumps(line))
    except UnicodeError:
        sys.exit("error: a text is not UTF-8")
