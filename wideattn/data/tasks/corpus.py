"""Next-token prediction on documents. `data/corpus/` tokenises them, and reads them in windows."""

from wideattn.config.data import DataConfig, Documents
from wideattn.config.schema import Study
from wideattn.data.source import Signature, Source
from wideattn.data.task import Task
from wideattn.data.tokens import subwords
from wideattn.data.tokens.tokenisers import Tokeniser
from wideattn.model.settings.section import Unused
from wideattn.system.errors import UserError


def path_of(config: DataConfig) -> str:
    if not config.path:
        raise UserError('The task "corpus" needs your documents: --set data.path=FILE_OR_FOLDER')
    return config.path


def ids_of(config: DataConfig) -> int:
    """The size of the tokeniser, which is known before one is trained."""
    if config.tokeniser:
        return len(subwords.of(config).names)
    return config.vocabulary if config.tokens == "bpe" else subwords.BYTES_AND_END


class CorpusTask(Task):
    def tokens(self, config: DataConfig) -> str:
        return "given" if config.tokeniser else config.tokens

    def tokeniser(self, config: DataConfig, words: list[str] | None) -> Tokeniser:
        """The tokeniser of a finished run, whose `data.tokeniser` is its own copy."""
        return subwords.of(config)

    def assumed_signature(self, config: DataConfig) -> Signature:
        return self.declared_signature(config)

    def check_tokens(self, study: Study) -> None:
        data = study.data
        if study.train.denoise:
            raise UserError(
                "train.denoise is not for a corpus, whose every token is a target already."
            )
        if data.tokens == "word" or data.lowercase:
            raise UserError(
                'A corpus must lose no text, so it takes data.tokens = "bpe" or "byte", and no '
                "data.lowercase."
            )
        if data.tokens == "bpe" and data.vocabulary < (least := subwords.BYTES_AND_END):
            raise UserError(
                f"A BPE needs a data.vocabulary of at least {least}: each byte, and the end."
            )

    def unused(self, config: DataConfig) -> Unused:
        yield from super().unused(config)
        yield "train.group_lengths", "the windows of a corpus have one length"
        if config.tokeniser:
            yield from (
                (f"data.{key}", "data.tokeniser is set") for key in ("tokens", "vocabulary")
            )
        elif config.tokens != "bpe":
            yield "data.vocabulary", 'data.tokens is not "bpe"'


def _read(config: DataConfig) -> Source:
    """It only refuses a study with no path, since documents do not become `Example`s."""
    return Source((), [], path_of(config))


def _signature(config: DataConfig) -> Signature:
    ids = ids_of(config)
    return Signature(ids + 1, ids)


TASK = CorpusTask(
    _read,
    _signature,
    "unavailable",
    tuple(Documents.model_fields),
    per_position=True,
    metrics=("bits_per_byte",),
    continues_text=True,
    is_corpus=True,
    text="chosen",
)
