"""The page that shows a text coloured by each head's attention."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex

from wideattn.data.tokens.tokenisers import Piece
from wideattn.report.render import formats
from wideattn.trained.explain.attention import RANDOM_DRAWS, REMOVED, Map, Reader
from wideattn.trained.run import Input, TrainedRun

_CUT_SHOWN, _RUNNERS_UP = 200, 3
_CONVOLVED = "Through the convolution, each position also holds its neighbours."


class Placed(NamedTuple):
    text: str
    at: range
    """The positions of its tokens. It is empty for what the model does not see."""
    unknown: bool = False


def page(run: TrainedRun, given: Input) -> tuple[str, list[str]]:
    """The page, and its summary."""
    reader, config = Reader(run), run.architecture
    tokens = run.padded([run.encode(given)]).reshape(config.inputs, config.length)
    sides = [list(_placed(run, pieces)) for pieces in _pieces(run, run.texts_of(given))]
    prediction, heads = run.predict([given]).iloc[0], reader.heads(tokens)
    top, random = reader.faithfulness(tokens, np.random.default_rng(0))

    def shown(attends: Map) -> dict[str, Any]:
        texts = [_coloured(*side) for side in zip(sides, attends[:, -config.length :], strict=True)]
        return {"texts": texts, "on_cls": attends[:, 0].mean() if config.has_cls else None}

    label = run.task.describe_label(prediction.label)
    summary = [
        f"Prediction: {label}, with probability {prediction.probability:.3f}.",
        *([f"The input is {prediction.note}."] if prediction.note else []),
        f"Runners-up: {_runners_up(run, prediction)}.",
        *_unknown(sides),
        f"Faithfulness: without the {REMOVED:.0%} of tokens attended to most, the probabilities "
        f"move by {top:.3f}; without as many random ones, by {random:.3f} (the mean of "
        f"{RANDOM_DRAWS} draws).",
        "These are the model's exact attention weights."
        if reader.is_exact
        else f"An approximation: attention rollout through {len(config.order)} layers.",
        *([_CONVOLVED] if config.convolution else []),
    ]
    html = formats.template("explanation.html").render(
        title=f"What {run.name} attends to",
        summary=summary,
        whole=shown(reader.maps(tokens, of_heads=False)[0]),
        heads=[head._asdict() | shown(head.attends) for head in heads],
    )
    return html, summary


def _runners_up(run: TrainedRun, prediction: pd.Series) -> str:
    others = {name: prediction[f"p({name})"] for name in run.labels if name != prediction.label}
    best = sorted(others, key=others.__getitem__, reverse=True)[:_RUNNERS_UP]
    return ", ".join(f"{run.task.describe_label(name)} ({others[name]:.3f})" for name in best)


def _unknown(sides: list[list[Placed]]) -> list[str]:
    words = dict.fromkeys(one.text.strip() for side in sides for one in side if one.unknown)
    shown = ", ".join(map(repr, list(words)[:10])) + (" and more" if len(words) > 10 else "")
    return [f"Not in its vocabulary, and so all read alike: {shown}."] if words else []


def _pieces(run: TrainedRun, texts: list[str]) -> list[list[Piece]]:
    if start := run.study.data.start:
        first = [(run.labels[one], [one + 1]) for one in start]
        return [first + run.tokeniser.pieces(texts)[0]]
    if run.task.text:
        return run.tokeniser.pieces(texts)
    each = (regex.split(r"([^\s(),]+)", text) for text in texts)
    return [[(piece, run.tokens_of(piece).tolist()) for piece in own if piece] for own in each]


def _placed(run: TrainedRun, pieces: list[Piece]) -> Iterator[Placed]:
    ends = np.cumsum([0, *(len(ids) for _, ids in pieces)])
    kept = run.kept(ends[-1])
    first = np.searchsorted(ends, kept.start, "right") - 1 if kept.start else 0
    stop = np.searchsorted(ends, kept.stop) if kept.stop < ends[-1] else len(pieces)
    at = (ends - kept.start).clip(0, len(kept)).tolist()
    before, after = ("".join(text for text, _ in part) for part in (pieces[:first], pieces[stop:]))
    yield Placed(("…" if len(before) > _CUT_SHOWN else "") + before[-_CUT_SHOWN:], range(0))
    for i in range(first, stop):
        text, ids = pieces[i]
        yield Placed(text, range(at[i], at[i + 1]), run.tokeniser.unknown in ids)
    yield Placed(after[:_CUT_SHOWN] + ("…" if len(after) > _CUT_SHOWN else ""), range(0))


def _coloured(pieces: list[Placed], weights: np.ndarray) -> list[tuple]:
    """Each piece with its weight, and its shade beside the heaviest."""
    own = [float(weights[one.at.start : one.at.stop].sum()) for one in pieces]
    heaviest = max(map(abs, own), default=0) or 1
    return [
        (one.text, weight if one.at else None, abs(weight) / heaviest, one.unknown)
        for one, weight in zip(pieces, own, strict=True)
    ]
