"""Text that a run's model or its source writes, on the run's own mesh."""

import math

import jax
import numpy as np
from jaxtyping import Int

from wideattn.data.dataset import Corpus, Dataset
from wideattn.data.tokens.vocabulary import token_type
from wideattn.hf import chat
from wideattn.inference.programs import Decoding
from wideattn.model import decoding
from wideattn.model.dropout import fold
from wideattn.model.weights import Weights
from wideattn.parallel import stopping
from wideattn.system.console import progress, warn
from wideattn.training.programs import Programs

Windows = Int[np.ndarray, "windows length"]
_AT_A_TIME = 32
_SAMPLES, _PROMPT, _CONTINUATION = 3, 16, 32


def own_text(programs: Programs, data: Corpus, count: int) -> Windows:
    """Documents that the source makes up, which are of all the kinds that it has learned.

    A chat model makes up both sides of chats (Xu et al., arXiv 2406.08464), which no corpus has.
    """
    assert programs.source
    writer, weights = Decoding(programs.source, data.tokeniser.fillers), programs.source_weights()
    length, found = programs.architecture.length, list[Windows]()
    start = _start_of_a_chat(programs) or data.config.start
    opening = 1 + np.tile(start or [data.tokeniser.end], (min(count, _AT_A_TIME), 1))
    with progress("The source writes text of its own", count) as update:
        for first in range(0, count, len(opening)):
            stopping.check_hosts()
            written = _written(writer, weights, opening, length - len(start), 1, first)
            found.append(np.hstack([opening[:, : len(start)], written]))
            update(min(first + len(opening), count))
    return np.concatenate(found)[:count]


def _start_of_a_chat(programs: Programs) -> list[int]:
    assert programs.spec.checkpoint
    try:
        ids = chat.opening(programs.spec.checkpoint)
    except Exception as error:  # a template is code, and may raise anything
        warn(f"the fit has no chats, since the source's chat template fails: {error}")
        return []
    return ids[: programs.architecture.length // 2]  # a long system prompt must leave room


def samples(programs: Programs, weights: Weights, data: Dataset) -> dict[str, str]:
    """The likeliest continuations of the starts of a few test windows, by their prompts."""
    assert isinstance(data, Corpus)
    length, tokeniser = programs.architecture.length, data.tokeniser
    prompts = data.test.tokens(np.arange(_SAMPLES) * len(data.test) // _SAMPLES)
    prompts = prompts[:, : min(_PROMPT, max(length // 2, 1))]
    count = min(_CONTINUATION, length - prompts.shape[1] + 1)
    written = _written(Decoding(programs, tokeniser.fillers), weights, prompts, count, 0, 0)
    return {
        tokeniser.whole_text(prompt[prompt != 0]): tokeniser.text_of(own, prompt[prompt != 0])
        for prompt, own in zip(prompts, written, strict=True)
    }


def _written(
    writer: Decoding, weights: Weights, prompts: Windows, count: int, temperature: float, first: int
) -> Windows:
    """`count` tokens after each prompt. The draws follow from its number, counted from `first`."""
    config, layout = writer.model.architecture, writer.model.layout
    parts, capacity = layout.parts("batch"), prompts.shape[1] + count - 1
    size = parts * math.ceil(len(prompts) / parts)
    own = layout.own_rows(size)
    tokens = prompts[own % len(prompts)].astype(token_type(config.vocabulary))
    text = writer.reading(size, prompts.shape[1], capacity, True)(weights, layout.put(tokens, size))
    keys = np.asarray(fold(0, first + np.arange(size)))
    sampling = decoding.Sampling(np.float32(temperature), keys, np.zeros(size, np.int32))
    steps, sampling = jax.device_put((np.int32(count), sampling), layout.sharding())
    _, written = writer.writing(size, capacity, True)(weights, text, steps, sampling)
    return np.asarray(written)[: len(prompts), :count]
