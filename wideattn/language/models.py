"""A language model that is ready to be asked: a finished run's, or a checkpoint's as it is."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wideattn.data.dataset import Dataset
from wideattn.data.source import UNSCORED
from wideattn.data.task import Target
from wideattn.data.tasks import lm
from wideattn.data.tokens import subwords
from wideattn.data.tokens.subwords import Subwords
from wideattn.data.tokens.vocabulary import Tokens, as_tokens
from wideattn.hf import hub, kept
from wideattn.hf.language_config import LanguageConfig
from wideattn.hf.language_weights import LanguageWeights
from wideattn.inference import generation
from wideattn.inference.programs import Decoding
from wideattn.model.execution import Execution
from wideattn.model.weights import Weights
from wideattn.parallel import mesh
from wideattn.parallel.sharded import ShardedModel
from wideattn.parallel.sizes import Sizes
from wideattn.system.console import progress, warn
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun, check_is_text
from wideattn.training.spec import usual_dtype

_PROMPTS_AT_A_TIME = 8


@dataclass(frozen=True)
class LanguageModel:
    name: str
    model: ShardedModel
    weights: Weights
    encode: Callable[[Sequence[str]], list[Tokens]]
    """It adds no token of its own."""
    opening: int
    """The token that stands for an empty context."""
    start: tuple[int, ...] = ()
    """The tokens that its tokeniser puts before every text."""
    has_sliding_window: bool = False

    def check_can_cut(self, what: str) -> None:
        """Past a sliding window the model is another function, and not just a shorter context."""
        if self.has_sliding_window:
            raise UserError(
                f"{what} is longer than sliding_window = {self.model.architecture.length} of "
                f"{self.name}, past which wideattn does not compute it."
            )


def of_run(run: TrainedRun) -> LanguageModel:
    tokeniser = run.tokeniser
    if run.target is not Target.NEXT_TOKEN or not (run.task.is_corpus or run.task is lm.TASK):
        raise UserError(
            f"Test sets are for language models of the tasks corpus and lm, and {run.name} has "
            f'data.task = "{run.study.data.task}". To score it on a labelled table, give --file.'
        )

    def encode(texts: Sequence[str]) -> list[Tokens]:
        return [run.tokens_of(text) for text in texts]

    chosen = _encoder(tokeniser) if isinstance(tokeniser, Subwords) else encode
    start = tuple(one + 1 for one in run.study.data.start)
    opening = start[0] if start else run.opening + 1
    return LanguageModel(run.name, run.inference.model, run.weights, chosen, opening, start)


def training_text(run: TrainedRun, data: Dataset) -> Iterator[str]:
    """All that the run's training windows say, in parts."""
    spell: Any = run.tokeniser.whole_text if isinstance(run.tokeniser, Subwords) else run.task.spell
    with progress("Looking for the items in training windows", len(data.train)) as update:
        for chunk in data.train.chunks():
            ids = data.train.targets(chunk)  # of which a start token has replaced none
            yield spell(as_tokens(ids[ids != UNSCORED], len(run.labels)))
            update(min(chunk.stop, len(data.train)))


def of_checkpoint(name: str, config: LanguageConfig, devices: Sequence[Any]) -> LanguageModel:
    """Its weights are split over the devices, so that a model opens that fits on none alone."""
    platform, tokeniser = devices[0].platform, subwords.of_checkpoint(config)
    architecture = config.architecture(usual_dtype(platform))
    parts = math.gcd(len(devices), architecture.width)
    layout = mesh.layout_on(devices, Sizes(data=len(devices) // parts, fsdp=parts))
    execution = Execution(platform, layout=layout)
    model = ShardedModel(architecture, execution, weight_type=architecture.dtype)
    return LanguageModel(
        name,
        model,
        LanguageWeights(config).placed(model.abstract_weights),
        _encoder(tokeniser),
        _opening(config, tokeniser) + 1,
        tuple(one + 1 for one in kept.start_ids(config.source)),
        config.limit == "sliding_window",
    )


def _encoder(tokeniser: Subwords) -> Callable[[Sequence[str]], list[Tokens]]:
    return lambda texts: [as_tokens(ids, len(tokeniser.names)) for ids in tokeniser.ids(texts)]


def _opening(config: LanguageConfig, tokeniser: Subwords) -> int:
    """As in lm-evaluation-harness: the start of text, or else the end of one."""
    settings = hub.optional_json(config.source, hub.TOKENISER_CONFIG)
    if (named := hub.named_token(settings, "bos_token")) in tokeniser.names:
        return tokeniser.names.index(named)
    if config.start is not None and not hub.named_token(settings, "eos_token"):
        return config.start
    return tokeniser.end


def generate(
    name: str,
    config: LanguageConfig,
    prompts: Iterable[str],
    tokens: int | None,
    temperature: float,
    seed: int,
) -> list[str]:
    """What a checkpoint writes after each prompt, as `TrainedRun.generate` does for a run."""
    count = generation.count_within(name, tokens)
    generation.check_sampling(temperature, seed)
    check_is_text(texts := [prompt.replace("\r\n", "\n") for prompt in prompts])
    found, tokeniser = (
        of_checkpoint(name, config, [mesh.own_device("auto")]),
        subwords.of_checkpoint(config),
    )
    given = [np.array([*found.start, *own] or [found.opening]) for own in found.encode(texts)]
    for number, own in enumerate(given, 1):
        if len(own) + count - 1 > config.positions:
            found.check_can_cut(f"Prompt {number} with {count:,} more tokens")
        if len(own) > config.positions:
            warn(f"prompt {number} is cut to the last {config.positions:,} of {len(own):,} tokens")
    programs = Decoding(found.model, tokeniser.fillers)
    written = generation.continuations(
        programs, found.weights, given, count, temperature, seed, _PROMPTS_AT_A_TIME
    )
    return list(map(tokeniser.text_of, written, given))
