"""Classifies texts with the model in this folder. It needs onnxruntime, tokenizers and NumPy.

python predict.py "a text" "another"    # a line of JSON for each; pairs go two at a time
Classifier(folder).predict(["a text"])  # in your own program
"""

import json
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

Input = str | Sequence[str]
"""A text, or a pair."""
BATCH = 32


class Classifier:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.config = json.loads(Path(folder, "config.json").read_bytes())
        self.session = onnxruntime.InferenceSession(str(Path(folder, "model.onnx")))
        self.tokenizer: Any = None  # a model of bytes has none
        if self.config["tokens"] != "byte":
            self.tokenizer = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
            if hasattr(self.tokenizer, "compile"):  # from tokenizers 1.0 on
                self.tokenizer = self.tokenizer.compile()

    def predict(self, inputs: Sequence[Input]) -> list[dict[str, Any]]:
        """The label is None where its probability is below `abstain_below` in config.json."""
        inputs, found = [inputs] if isinstance(inputs, str) else inputs, []
        threshold, blank = self.config["abstain_below"], set(self.config["blank_tokens"])
        for given, chances in zip(inputs, self.probabilities(inputs), strict=True):
            best = int(chances.argmax())
            sure = chances[best] >= threshold
            if threshold and any(blank.issuperset(ids) for ids in self.encode(given)):
                sure = False  # it is empty, or all unknown
            label = self.config["labels"][best] if sure else None
            found.append({"label": label, "probability": float(chances[best])})
        return found

    def probabilities(self, inputs: Sequence[Input]) -> np.ndarray:
        """A row an input, and a column for each of `labels` in config.json."""
        encoded = [self.encode(one) for one in ([inputs] if isinstance(inputs, str) else inputs)]
        lengths = [max(1, *map(len, sides)) for sides in encoded]
        order = sorted(range(len(encoded)), key=lengths.__getitem__)  # for less padding
        logits = np.empty((len(encoded), len(self.config["labels"])))
        for start in range(0, len(order), BATCH):
            batch = order[start : start + BATCH]
            tokens = np.zeros((len(batch), len(encoded[0]), lengths[batch[-1]]), np.int64)
            for row, example in enumerate(batch):
                for side, ids in enumerate(encoded[example]):
                    tokens[row, side, : len(ids)] = ids
            given = tokens[:, 0] if tokens.shape[1] == 1 else tokens
            logits[batch] = self.session.run(None, {"tokens": given})[0]
        odds = np.exp((logits - logits.max(1, keepdims=True)) / self.config["temperature"])
        return odds / odds.sum(1, keepdims=True)

    def encode(self, given: Input) -> list[list[int]]:
        """The sequences that the model reads. 0 is padding."""
        texts = [given] if isinstance(given, str) else given
        if len(texts) != self.config["texts"]:
            raise ValueError(f"Each input must be {self.config['texts']} text(s).")
        sides = list(map(self._ids, texts))
        length, separator = self.config["length"], self.config["separator"]
        if not separator:
            return [ids[:length] for ids in sides]
        if len(sides) == 1:
            return [[*sides[0][: length - 1], separator]]
        # A pair is one sequence, of which the longer text is cut first.
        (a, b), room = sides, length - 2
        shorter = min(len(a), len(b), room // 2)
        of_a, of_b = (room - shorter, shorter) if len(a) > len(b) else (shorter, room - shorter)
        return [[*a[:of_a], separator, *b[:of_b], separator]]

    def _ids(self, text: str) -> list[int]:
        if self.config["normalise"]:
            text = unicodedata.normalize("NFC", text.strip())
        if self.config["lowercase"]:
            text = unicodedata.normalize("NFC", text.casefold())
        utf8 = text.encode()  # which refuses half of a character
        if self.tokenizer is None:
            return [byte + 1 for byte in utf8[: self.config["length"]]]
        return self.tokenizer.encode(text, add_special_tokens=False).ids


if __name__ == "__main__":
    classifier, texts = Classifier(), sys.argv[1:]
    each = classifier.config["texts"]
    if not texts or len(texts) % each:
        sys.exit(f"usage: python predict.py TEXT... ({each} for each input, in quotes)")
    try:
        for line in classifier.predict([texts[i : i + each] for i in range(0, len(texts), each)]):
            print(json.dumps(line))
    except UnicodeError:
        sys.exit("error: a text is not UTF-8")
