"""Continuing prompts of any length, on one device, with a few compiled sizes."""

import math
import zlib
from numbers import Integral

import numpy as np
from jaxtyping import Int, UInt32

from wideattn.config.data import DataConfig
from wideattn.data.source import Tokens
from wideattn.data.task import Target
from wideattn.data.tasks import task_of
from wideattn.data.tokens.vocabulary import token_type
from wideattn.inference.programs import Decoding
from wideattn.model import decoding
from wideattn.model.dropout import fold
from wideattn.model.weights import Weights
from wideattn.system.errors import UserError

_LEAST_CAPACITY = 64
_USUAL_TOKENS, _MOST_TOKENS = 100, 1_000_000


def checked_count(name: str, config: DataConfig, tokens: int | None) -> int:
    """How many tokens the run of this name is to write."""
    task = task_of(config.task)
    is_chain = task.target(config) is Target.CHAIN
    writes = task.spell and (is_chain or task.target(config) is Target.NEXT_TOKEN)
    if not (writes or task.is_corpus):
        raise UserError(
            f"{name} was not trained to write. Only runs of corpus, of lm, and of a5 with "
            "data.chain generate; use predict."
        )
    if is_chain:
        return count_within(name, tokens, config.chain + 1, config.chain + 1)
    return count_within(name, tokens)


def count_within(
    name: str, tokens: int | None, usual: int = _USUAL_TOKENS, most: int = _MOST_TOKENS
) -> int:
    if tokens is None:
        return usual
    if not isinstance(tokens, Integral) or not 1 <= tokens <= most:
        raise UserError(f"{name} can write from 1 to {most:,} tokens, and not {tokens!r}.")
    return tokens


def check_sampling(temperature: float, seed: int) -> None:
    if not 0 <= temperature < math.inf:
        raise UserError(f"The temperature must be 0 or more, such as 0.8, and not {temperature}.")
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise UserError(f"The seed must be a whole number from 0 to {2**32 - 1}, and not {seed!r}.")


def continuations(
    programs: Decoding,
    weights: Weights,
    prompts: list[Tokens],
    count: int,
    temperature: float,
    seed: int,
    batch: int,
) -> Int[np.ndarray, "prompts count"]:
    """The tokens written after each prompt. Each follows from the last `length` before it."""
    config = programs.model.architecture
    limit, dtype = config.length, token_type(config.vocabulary)
    texts = [prompt[-limit:].astype(dtype) for prompt in prompts]
    # By a prompt's content and not its place, so that its batch-mates change nothing.
    hashes = np.array([zlib.crc32(text.tobytes()) for text in texts], np.uint32)
    keys = np.asarray(fold(fold(0, np.uint32(seed)), hashes))
    written, drawn = np.zeros((len(texts), count), dtype), np.zeros(len(texts), np.int32)

    def write(rows: np.ndarray, counts: np.ndarray, cached: bool) -> None:
        so_far = [np.concatenate([texts[row], written[row, : drawn[row]]])[-limit:] for row in rows]
        arguments = so_far, int(counts.max()), temperature, keys[rows], drawn[rows]
        found = _written(programs, weights, *arguments, cached)
        for row, own, tokens in zip(rows, counts, found, strict=True):
            written[row, drawn[row] : drawn[row] + own] = tokens[:own]
            drawn[row] += own

    for start in range(0, len(texts), batch):
        rows = np.arange(start, min(start + batch, len(texts)))
        if decoding.has_cache(config):
            room = np.array([limit + 1 - len(texts[row]) for row in rows])
            write(rows, np.minimum(room, count), cached=True)
        while len(rows := rows[drawn[rows] < count]):
            write(rows, np.minimum(count - drawn[rows], limit), cached=False)
    return written


def _written(
    programs: Decoding,
    weights: Weights,
    texts: list[Tokens],
    count: int,
    temperature: float,
    keys: UInt32[np.ndarray, " texts"],
    drawn: Int[np.ndarray, " texts"],
    cached: bool,
) -> Int[np.ndarray, "texts capacity"]:
    limit, longest = programs.model.architecture.length, max(map(len, texts))
    batch = power_of_two(len(texts))
    length = min(power_of_two(max(longest, _LEAST_CAPACITY)), limit)
    capacity = min(power_of_two(max(longest + count, _LEAST_CAPACITY)), limit)
    rows = np.minimum(np.arange(batch), len(texts) - 1)  # filled up with copies
    prompts = np.stack([np.pad(texts[row], (0, length - len(texts[row]))) for row in rows])
    text = programs.reading(batch, length, capacity, cached)(weights, prompts)
    sampling = decoding.Sampling(np.float32(temperature), keys[rows], drawn[rows])
    _, tokens = programs.writing(batch, capacity, cached)(weights, text, np.int32(count), sampling)
    return np.asarray(tokens)[: len(texts)]


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
