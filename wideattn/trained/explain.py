"""The page that shows a text coloured by each head's attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import regex

from wideattn.data.tokenisers import BYTE_VOCABULARY, WORD
from wideattn.report import formats
from wideattn.trained.attention import RANDOM_DRAWS, REMOVED, Map, Reader
from wideattn.trained.run import Input, TrainedRun

_CUT_SHOWN = 200


def page(run: TrainedRun, given: Input) -> tuple[str, list[str]]:
    """The page, and its summary."""
    reader, config = Reader(run), run.architecture
    tokens = run.padded([run.encode(given)]).reshape(config.inputs, config.length)
    sides = [list(_pieces(run, text)) for text in run.texts_of(given)]
    prediction, heads = run.predict([given]).iloc[0], reader.heads(tokens)
    top, random = reader.faithfulness(tokens, np.random.default_rng(0))

    def shown(attends: Map) -> dict[str, Any]:
        texts = [_coloured(*side) for side in zip(sides, attends[:, -config.length :], strict=True)]
        return {"texts": texts, "on_cls": attends[:, 0].mean() if config.has_cls else None}

    label = run.task.describe_label(prediction.label)
    summary = [
        f"Prediction: {label}, with probability {prediction.probability:.3f}.",
        *([f"The input is {prediction.note}."] if prediction.note else []),
        f"Faithfulness: without the {REMOVED:.0%} of tokens attended to most, the probabilities "
        f"move by {top:.3f}; without as many random ones, by {random:.3f} (the mean of "
        f"{RANDOM_DRAWS} draws).",
        "These are the model's exact attention weights."
        if reader.is_exact
        else f"An approximation: attention rollout through {len(config.order)} layers.",
    ]
    html = formats.template("explanation.html").render(
        title=f"What {run.name} attends to",
        summary=summary,
        whole=shown(reader.maps(tokens, of_heads=False)[0]),
        heads=[head._asdict() | shown(head.attends) for head in heads],
    )
    return html, summary


def _pieces(run: TrainedRun, text: str) -> Iterator[tuple[str, range | None]]:
    """The text in pieces, each with the positions of its tokens. What is cut off has None."""
    of_bytes = not run.words and run.architecture.vocabulary == BYTE_VOCABULARY
    unit = WORD.pattern if run.words else r"(?s:.)" if of_bytes else r"[^\s(),]+"
    pieces = [piece for piece in regex.split(f"({unit})", text) if piece]
    ends = np.cumsum([0, *(len(run.tokens_of(piece)) for piece in pieces)])
    kept = run.kept(ends[-1])
    first = np.searchsorted(ends, kept.start, "right") - 1 if kept.start else 0
    stop = np.searchsorted(ends, kept.stop) if kept.stop < ends[-1] else len(pieces)
    at = (ends - kept.start).clip(0, len(kept)).tolist()
    before, after = "".join(pieces[:first]), "".join(pieces[stop:])
    yield "…" * (len(before) > _CUT_SHOWN) + before[-_CUT_SHOWN:], None
    yield from ((pieces[i], range(at[i], at[i + 1])) for i in range(first, stop))
    yield after[:_CUT_SHOWN] + "…" * (len(after) > _CUT_SHOWN), None


def _coloured(pieces: list[tuple[str, range | None]], weights: np.ndarray) -> list[tuple]:
    """Each piece with its weight, and its shade beside the heaviest."""
    own = [float(weights[at.start : at.stop].sum()) if at else 0.0 for _, at in pieces]
    heaviest = max(map(abs, own), default=0) or 1
    return [
        (piece, None if at is None else weight, abs(weight) / heaviest)
        for (piece, at), weight in zip(pieces, own, strict=True)
    ]
