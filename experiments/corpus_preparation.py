"""Preparing 100 MB and 1 GB of text: speed beside the bare tokenizers library, and memory.

    python experiments/corpus_preparation.py reviews.jsonl corpus-preparation.csv

The documents of the given file are repeated, each with a number in front, to fill both sizes.
"""

import itertools
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd

import wideattn
from wideattn.system.processes import Child

SIZES = (10**8, 10**9)
TRAINING = {"data.vocabulary": 32768, "depths": [1], "seeds": [0], "profile.enabled": False}
TRAINING |= {"train.steps": 100, "data.eval_examples": 64}


def peak_mb() -> int:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)  # Linux counts in kB


def write_corpus(source: Path, file: Path, size: int) -> None:
    texts = [json.loads(line)["text"] for line in source.open()]
    with file.open("w") as out:
        for number, text in enumerate(itertools.cycle(texts)):
            out.write(json.dumps({"text": (numbered := f"{number}. {text}")}) + "\n")
            if (size := size - len(numbered.encode())) <= 0:
                return


def prepare(file: Path) -> dict[str, Any]:
    from wideattn.data import dataset
    from wideattn.data.corpus import sharding

    study, began = wideattn.load_study("corpus", {"data.path": str(file)}), time.perf_counter()
    write_shards, marks = sharding.write_shards, []

    def timed(*arguments: Any) -> Any:
        marks.append(time.perf_counter())
        return write_shards(*arguments)

    with mock.patch.object(sharding, "write_shards", timed):
        data = dataset.load(study.data)
    megabytes = sum(data.card()["bytes"].values()) / 1e6
    return {
        "text_mb": round(megabytes),
        "training_the_bpe_s": round(marks[0] - began, 1),
        "mb_per_s": round(megabytes / (time.perf_counter() - marks[0]), 2),
        "preparation_peak_mb": peak_mb(),
        "tokeniser": str(data.folder / "tokenizer.json"),
    }


def bare(file: Path, tokeniser: str) -> float:
    """MB a second for the first 100 MB, which are in memory already. Nothing is kept."""
    from tokenizers import Tokenizer

    library = Tokenizer.from_file(tokeniser)
    with file.open() as lines:
        texts = [json.loads(line)["text"] for line in lines.readlines(SIZES[0])]
    began = time.perf_counter()
    for start in range(0, len(texts), 2000):
        for found in library.encode_batch_fast(texts[start : start + 2000]):
            _ = found.ids
    seconds = time.perf_counter() - began
    return round(sum(len(text.encode()) for text in texts) / 1e6 / seconds, 2)


def train(file: Path, out: Path) -> int:
    settings = TRAINING | {"data.path": str(file), "data.held_out": 0.01}
    wideattn.compare(
        wideattn.load_study("corpus-small", settings | {"train.learning_rate": 0.01}), out
    )
    return peak_mb()


def in_a_process(folder: str, function: Any, *arguments: Any) -> Any:
    """The call in a fresh process, whose allocator is set as the command would set it."""
    cache = {"WIDEATTN_CACHE": f"{folder}/cache"}
    with Child(cache, keeps_memory=function.__name__ == "train") as child:
        return child.call(function, *arguments).result(printed=lambda line: None)


def main(source: str, out: str) -> None:
    import corpus_preparation as own  # under a name that another process can import

    from wideattn.profiling import hardware

    rows = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "corpus.jsonl")
            write_corpus(Path(source), file, size)
            row = in_a_process(folder, own.prepare, file)
            row["bare_mb_per_s"] = in_a_process(folder, own.bare, file, row.pop("tokeniser"))
            row["ratio"] = round(row["mb_per_s"] / row["bare_mb_per_s"], 2)
            row["training_peak_mb"] = in_a_process(folder, own.train, file, Path(folder, "out"))
        rows.append(row | {"processor": hardware.processor(), "cores": os.cpu_count()})
        print(rows[-1], flush=True)
    pd.DataFrame(rows).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
