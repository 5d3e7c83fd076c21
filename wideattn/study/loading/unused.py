"""Settings that do nothing in a study, because of its other settings."""

from collections.abc import Collection, Iterator

from wideattn.config.data import DataConfig
from wideattn.config.keys import defaults, settings_of
from wideattn.config.model import ModelConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run
from wideattn.data.tasks import task_of
from wideattn.model.settings.attention import NAMES
from wideattn.model.settings.blocks import ShapedConfig
from wideattn.model.settings.section import is_own
from wideattn.system.console import warn
from wideattn.system.errors import UserError

Reasons = Iterator[tuple[str, str]]

_OF_EVERY_TASK = (
    *("task", "length", "train_examples", "eval_examples", "seed", "extra_texts"),
    "tokeniser",  # wideattn fills it in
)


def check(study: Study, models: list[Run], given: Collection[str]) -> None:
    """Warns of each that is not at its default, or is `given` and on. Refuses a sweep of one."""
    by_model = [dict(_unused(run.study)) for run in models]
    settings = settings_of(study)
    if (
        study.train.teacher
        and "train.teacher" not in study.sweep
        and not any(r.study.train.teacher for r in models)
    ):
        warn(f"train.teacher does nothing, since {study.train.teacher} is the only shape.")
    for key, reason in {key: why for found in by_model for key, why in found.items()}.items():
        everywhere = all(key in found for found in by_model)
        if len(study.sweep.get(key, ())) > 1:
            if everywhere:
                raise UserError(
                    f"The sweep over {key} would train identical runs, since {reason}. Remove it."
                )
            warn(f"the sweep over {key} trains identical runs where {reason}.")
        elif everywhere and (settings[key] != defaults()[key] or (key in given and settings[key])):
            warn(f"{key} does nothing, since {reason}.")


def _unused(study: Study) -> Reasons:
    yield from _of_data(study.data)
    yield from _of_model(study.model)
    if (
        study.model.pretrained
        or task_of(study.data.task).declared_signature(study.data).inputs == 1
    ):
        yield "model.compare_pairs", "the model encodes one sequence an example"
    if is_own(study.train.optimiser):
        for name in ("beta1", "beta2", "weight_decay"):
            yield f"train.{name}", "your own optimiser is given only the learning rate"
    if task_of(study.data.task).fresh:
        yield "train.group_lengths", f'the task "{study.data.task}" draws inputs of one length'
    if task_of(study.data.task).is_corpus:
        yield "train.group_lengths", "the windows of a corpus have one length"
    if study.train.teacher:
        yield "train.label_smoothing", "a student learns its teacher's logits"
    else:
        for key in ("train.augment", "data.extra_texts"):
            yield key, "a model has no train.teacher"
    if not study.model.pretrained:
        yield "train.sparse_rows", "model.pretrained is not set"
    elif study.model.ngrams or study.train.denoise:
        yield "train.sparse_rows", "n-grams and denoising need the whole table"
    if study.hold != "params":
        yield "width_multiple", 'hold is not "params"'
    if study.mesh.pipeline == 1:
        yield "mesh.microbatches", "mesh.pipeline is 1"


def _of_data(data: DataConfig) -> Reasons:
    task = task_of(data.task)
    for name in DataConfig.model_fields:
        if name == "train_unknown":
            if task.tokens(data) != "word":
                yield "data.train_unknown", "the tokens are not words"
        elif name not in (*_OF_EVERY_TASK, *task.options):
            yield f"data.{name}", f'the task "{data.task}" does not read it'
    if not data.quoted:
        yield "data.quote", "data.quoted is false"
    if task.is_corpus and data.tokeniser:
        for name in ("tokens", "vocabulary"):
            yield f"data.{name}", "data.tokeniser is set"
    elif task.is_corpus and data.tokens != "bpe":
        yield "data.vocabulary", 'data.tokens is not "bpe"'
    elif "vocabulary" in task.options and task.tokens(data) not in ("word", "bpe"):
        yield "data.vocabulary", 'data.tokens is not "word"'


def _of_model(model: ModelConfig) -> Reasons:
    if model.pretrained:
        yield "data.tokens", "a pretrained model has its own tokeniser"
        yield "model.classifier_dim", "a pretrained model has a linear classifier"
    else:
        yield "model.revision", "model.pretrained is not set"
    if model.parameterisation != "completep":
        for name in ("base_width", "base_depth", "scale_every_attention"):
            yield f"model.{name}", 'model.parameterisation is not "completep"'
    if model.tie_embeddings:
        yield "train.head_rate", "the table of tokens is the head too"
    if not model.ngrams:
        yield "model.ngram_rows", "model.ngrams is empty"
    if model.pool != "cls":
        yield "model.fast_readout", 'model.pool is not "cls"'
    if model.pool == "none":
        yield "model.classifier_dim", "a target at every position has a linear classifier"
    if not model.attention_traits.forms_weights:
        yield "model.attention_dropout", f"{model.attention} attention forms no weights to drop"
    if model.attention in NAMES and not model.attention_traits.has_kernel:
        yield "model.shared_attention_dropout", f"{model.attention} attention has no fused kernel"
    elif not model.attention_dropout:
        yield "model.shared_attention_dropout", "model.attention_dropout is 0"
    if model.loop.repeats == 1:
        for name in ("before", "after"):
            yield f"model.loop.{name}", "model.loop.repeats is 1"
    if not model.shaped.temperature:
        yield "model.shaped.tau0", "model.shaped.temperature is false"
    for name in ShapedConfig.model_fields:
        if name not in model.block_traits.options:
            yield f"model.shaped.{name}", 'model.block is not "shaped"'
