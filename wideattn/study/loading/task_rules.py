"""Settings that a task cannot be learned with."""

from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, shapes_at
from wideattn.data.task import Target
from wideattn.data.tasks import TASKS, task_of
from wideattn.data.tokens.subwords import BYTES_AND_END
from wideattn.system.errors import UserError

_MOST_IDS = 2**20  # four times as many as Gemma has
_MOST_GENERATED = 20_000_000


def check(study: Study) -> None:
    name, model, train, metric = study.data.task, study.model, study.train, study.compare.metric
    task = task_of(name)
    target = task.target(study.data)
    has_label = target is Target.LABEL
    if target is Target.CHAIN:
        _check_chain(study)
    if task.is_corpus:
        _check_corpus(study)
    else:
        _check_tokeniser(study, classifies_texts=has_label and bool(task.text))
    _check_sizes(study.data)
    if model.tie_embeddings:
        _check_tied(study)
    if has_label == (model.pool == "none"):
        fitting = '"cls" or "mean"' if has_label else '"none", a target at every position'
        hint = f"; the preset {name} has it" if name in TASKS else ""
        raise UserError(f"{name} needs model.pool = {fitting}{hint}.")
    if target is Target.NEXT_TOKEN and not model.causal:
        raise UserError(f"{name} needs model.causal = true, or the model would read its targets.")
    if not has_label and (metric == "balanced_accuracy" or train.class_weight != "none"):
        raise UserError(f"{name} has no classes to balance.")
    if metric not in task.metrics:
        raise UserError(
            f'compare.metric = "{metric}" does not suit {name}, '
            f"which takes {' or '.join(task.metrics)}."
        )
    if task.fresh and train.epochs:
        raise UserError(f"{name} draws fresh data and so has no epochs; set train.steps.")
    if train.curriculum and not task.fresh:
        raise UserError(f"train.curriculum is for a task that draws fresh data, and not {name}.")
    if model.patch:
        _check_patch(study)
    if train.teacher and not (has_label and task.text):
        raise UserError(f"train.teacher is for a classifier of texts, and {name} trains none.")
    if train.teacher and (train.denoise or train.equal == "flops"):
        raise UserError('train.teacher cannot be combined with train.denoise, or equal = "flops".')


def _check_sizes(data: DataConfig) -> None:
    task = task_of(data.task)
    is_only_a_cap = task.signature is None and data.path
    if task.tokens(data) in ("word", "bpe") and not is_only_a_cap and data.vocabulary > _MOST_IDS:
        raise UserError(
            f"data.vocabulary = {data.vocabulary:,} would be the rows of the model's table, and "
            f"the limit is {_MOST_IDS:,}."
        )
    examples = max(data.train_examples or 0, data.eval_examples or 0)
    if task.without_path == "generated" and not data.path and examples > _MOST_GENERATED:
        raise UserError(
            f"{data.task} would have to generate {examples:,} examples, and the limit is "
            f"{_MOST_GENERATED:,}. Lower data.train_examples or data.eval_examples."
        )


def check_teacher(study: Study, run: Run) -> None:
    teacher, family = run.study.train.teacher_shape, shapes_at(study, run.point).family
    if teacher and teacher not in family:
        raise UserError(
            f"train.teacher = {teacher} is not among the shapes: {', '.join(map(str, family))}. "
            "Add it, or give the folder of a finished run."
        )


def _check_corpus(study: Study) -> None:
    data = study.data
    if study.model.pretrained:
        raise UserError("A pretrained model classifies texts, and corpus is no such task.")
    if study.train.denoise:
        raise UserError("train.denoise is not for a corpus, whose every token is a target already.")
    if data.tokens == "word" or data.lowercase:
        raise UserError(
            'A corpus must lose no text, so it takes data.tokens = "bpe" or "byte", and no '
            "data.lowercase."
        )
    if data.tokens == "bpe" and data.vocabulary < BYTES_AND_END:
        raise UserError(
            f"A BPE needs a data.vocabulary of at least {BYTES_AND_END}: each byte, and the end."
        )


def _check_tokeniser(study: Study, classifies_texts: bool) -> None:
    data, name = study.data, study.data.task
    if data.tokens == "bpe":
        raise UserError(f'data.tokens = "bpe" is for the task corpus, and not {name}.')
    if data.tokeniser and not study.model.pretrained:
        raise UserError(
            f"data.tokeniser is for the task corpus. For {name} it follows model.pretrained."
        )
    if data.tokeniser and not classifies_texts:
        raise UserError(f"A pretrained model classifies texts, and {name} is no such task.")
    if data.tokeniser and data.length < 4:
        raise UserError("A pretrained model needs a data.length of at least 4.")


def _check_tied(study: Study) -> None:
    task = task_of(study.data.task)
    known = task.declared_signature(study.data)
    if task.target(study.data) is not Target.NEXT_TOKEN or known.vocabulary != known.classes + 1:
        raise UserError(
            f"model.tie_embeddings is for a language model, and {study.data.task} trains none."
        )
    if study.train.denoise:
        raise UserError("model.tie_embeddings cannot be combined with train.denoise.")


def _check_patch(study: Study) -> None:
    data, side = study.data, task_of(study.data.task).image_side
    if not side:
        raise UserError(
            f"model.patch is for images, and not {data.task}. For text, see model.ngrams."
        )
    if data.length != side(data) ** 2:
        raise UserError(f"model.patch needs the whole image: set data.length = {side(data) ** 2}.")
    if max(study.profile.lengths, default=0) > data.length:
        raise UserError(f"With model.patch, profile.lengths cannot pass the image's {data.length}.")
    if study.model.causal or study.train.denoise:
        raise UserError(
            "A patch shows a pixel's neighbours, which model.causal and train.denoise must hide. "
            "Turn those off, or set model.patch = 0."
        )


def _check_chain(study: Study) -> None:
    data = study.data
    if "chain" not in task_of(data.task).options:
        raise UserError(f"data.chain is for the task a5, and not {data.task}.")
    if data.chain >= data.length:
        raise UserError(
            f"data.chain = {data.chain} is too long: {data.length} elements have only "
            f"{data.length - 1} prefix products before the answer. Lower it, or raise data.length."
        )
    timed = [*study.profile.lengths, study.profile.typical_length or data.positions]
    if min(timed) <= data.chain + 1:
        raise UserError(
            f"A profile's length includes the chain, so it must be at least {data.chain + 2}. "
            "Raise profile.lengths or profile.typical_length."
        )
    if not study.model.causal:
        raise UserError(
            "data.chain needs model.causal = true, or the model would read its targets."
        )
    if study.train.denoise:
        raise UserError("data.chain cannot be combined with train.denoise. Set one of them to 0.")
