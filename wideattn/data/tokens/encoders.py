"""A pretrained encoder's tokeniser. A pair becomes one sequence: [CLS] a [SEP] b [SEP]."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data.tokens.tokenisers import Piece, Tokeniser, pieces_of
from wideattn.data.tokens.vocabulary import Tokens
from wideattn.hf import hub
from wideattn.hf.checkpoint import TableLayout
from wideattn.store import migrate
from wideattn.system.console import warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest


class Convention(NamedTuple):
    special: tuple[str, ...]
    """The names of padding, the unknown token, CLS, the separator and the mask."""
    between: int
    """The separators between the texts of a pair."""
    has_segments: bool
    """The model is told which text of a pair a token is in."""


_BERT = Convention(("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"), 1, True)
_ROBERTA = Convention(("<pad>", "<unk>", "<s>", "</s>", "<mask>"), 2, False)
_MOST_UNKNOWN = 0.01  # of the tokens; English has about a hundredth of this
# Settings of tokenizer_config.json that transformers puts before those of tokenizer.json.
_OF_THE_NORMALISER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
Parts = dict[str, Any]
"""The content of a tokenizer.json."""


class EncoderTokeniser(Tokeniser):
    def __init__(self, opened: "_Opened", length: int) -> None:
        self.original, self.definition, self.hash = opened.original, opened.definition, opened.hash
        self.unknown, self.separator, self.between = opened.unknown, opened.sep, opened.between
        self.table, self.size = opened.table, opened.table.rows
        self._library, self._length = opened.library, length

    def tokens(self, text: str) -> Tokens:
        return np.array(self._library.encode(text, add_special_tokens=False).ids, int)

    def sequences(self, sides: list[Tokens]) -> list[Tokens]:
        """One sequence without CLS, which the model adds. What will be cut off comes last."""
        return [np.array(self._joined([side.tolist() for side in sides], self.separator))]

    def _joined(self, sides: list[list[Any]], separator: Any) -> list[Any]:
        kept, rest = [], []
        for side, count in zip(sides, self._shares(list(map(len, sides))), strict=True):
            kept += [*side[:count], *[separator] * self.between]
            rest += side[count:]
        return [*kept[: -self.between], separator, *rest]

    def pieces(self, texts: Sequence[str]) -> list[list[Piece]]:
        def of_text(text: str) -> list[Piece]:
            found = self._library.encode(text, add_special_tokens=False)
            return pieces_of(text, found.ids, found.offsets)

        separator = f" {self._name(self.separator)} ", [self.separator]
        return [self._joined(list(map(of_text, texts)), separator)]

    def _shares(self, lengths: list[int]) -> list[int]:
        """How many tokens each text keeps. Of a pair, the longer is cut first."""
        room = self._length - 1  # for the last separator
        if len(lengths) == 1:
            return [min(lengths[0], room)]
        room -= self.between
        shorter = min(*lengths, room // 2)
        longer = min(max(lengths), room - shorter)
        return [longer, shorter] if lengths[0] > lengths[1] else [shorter, longer]

    def _name(self, token: int) -> str:
        return (self._library.id_to_token(token) or "").removesuffix(" ")

    def vocabulary(self) -> list[str]:
        return list(map(self._name, range(self.size)))

    def warn_of_unknown(self, examples: Sequence[Sequence[str]]) -> None:
        texts = [text for example in examples for text in example]
        ids = [one for text in texts for one in self.tokens(text)]
        if (unknown := sum(one == self.unknown for one in ids)) > _MOST_UNKNOWN * len(ids):
            words = (word for text in texts for word in text.split())
            example = next(word for word in words if self.unknown in self.tokens(word))
            warn(
                f"{unknown / len(ids):.0%} of the validation set's tokens are unknown to the "
                f"pretrained tokeniser, as in {example[:20]!r}, so the model cannot tell them "
                "apart. Use the preset classify, which reads bytes, or a checkpoint that has them, "
                f"such as {hub.MULTILINGUAL}"
            )


class _Opened:
    """A tokenizer.json that neither pads nor cuts, reads "[SEP]" as text, and pads with id 0."""

    def __init__(self, original: str) -> None:
        self.original, parts = original, json.loads(original)
        vocabulary = parts["model"]["vocab"]
        if isinstance(vocabulary, list):  # a Unigram model's pieces and scores
            vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
        ids = {token["content"]: token["id"] for token in parts["added_tokens"]} | vocabulary
        usual = _BERT if "[CLS]" in ids else _ROBERTA
        if not ids.keys() >= set(usual.special[:4]):
            raise ValueError(f"it lacks one of {', '.join(_BERT.special[:4] + usual.special[:4])}")
        padding, unknown, cls, sep = (ids[name] for name in usual.special[:4])

        def is_kept(token: dict[str, Any]) -> bool:
            # Taking out a token that the vocabulary lacks would renumber those after it.
            is_built_in = token["content"] in usual.special and token["content"] in vocabulary
            return not token["special"] or not is_built_in

        ordinary = list(filter(is_kept, parts["added_tokens"]))
        parts |= {"padding": None, "truncation": None, "added_tokens": ordinary}
        swap = {0: padding, padding: 0}
        if padding:
            parts |= {"model": _renumbered(parts["model"], swap, usual), "post_processor": None}
        self.definition = json.dumps(parts)
        self.library = tokenizers.Tokenizer.from_str(self.definition)
        self.hash, self.between = digest(self.definition), usual.between
        self.unknown, self.sep = swap.get(unknown, unknown), swap.get(sep, sep)
        self.table = TableLayout(self.library.get_vocab_size(), cls, padding, usual.has_segments)


def _renumbered(model: Parts, swap: dict[int, int], usual: Convention) -> Parts:
    """A tokenizer.json's model, in which two ids have changed places."""
    if isinstance(vocabulary := model["vocab"], dict):
        return model | {"vocab": {name: swap.get(one, one) for name, one in vocabulary.items()}}
    pieces = [vocabulary[swap.get(number, number)] for number in range(len(vocabulary))]
    # A Unigram model would find "</s>" in a text. Its words have no space, so it never finds these.
    pieces = [(f"{name} " if name in usual.special else name, score) for name, score in pieces]
    return model | {"vocab": pieces, "unk_id": swap.get(model["unk_id"], model["unk_id"])}


def of(config: DataConfig) -> EncoderTokeniser:
    assert config.tokeniser
    return load(config.tokeniser, config.length)


def load(source: str, length: int) -> EncoderTokeniser:
    file = hub.tokeniser_file(source)
    settings = hub.optional_json(source, hub.TOKENISER_CONFIG)
    given = tuple((own, settings[k]) for k, own in _OF_THE_NORMALISER.items() if k in settings)
    added = hub.optional_json(source, hub.ADDED_TOKENS) if file.name == hub.VOCABULARY else {}
    try:
        later = tuple(sorted(added, key=added.__getitem__))
        content = migrate.encoder_tokeniser(file)
        return EncoderTokeniser(_opened(file, content, given, later), length)
    except Exception as error:  # which is all that older versions of tokenizers raise
        raise UserError(
            f"{file} is damaged, or is not a tokeniser of BERT's or RoBERTa's kind ({error}). "
            "Copy or download it again."
        ) from None


@lru_cache(4)
def _opened(file: epath.Path, content: bytes, settings: tuple, added: tuple[str, ...]) -> _Opened:
    """The tokeniser as transformers would make it, with the `settings` of its normaliser."""
    definition = content.decode("utf-8-sig")
    if file.name == hub.VOCABULARY:
        # At newlines alone, since some tokens are other separators of lines.
        lines = definition.replace("\r\n", "\n").removesuffix("\n").split("\n")
        library = tokenizers.BertWordPieceTokenizer({name: n for n, name in enumerate(lines)})
        library.add_tokens(list(added))
        definition = library.to_str()
    parts, given = json.loads(definition), dict(settings)
    normaliser = parts["normalizer"] or {}
    if normaliser.get("type") == "BertNormalizer" and not given.items() <= normaliser.items():
        definition = json.dumps(parts | {"normalizer": normaliser | given})
    return _Opened(definition)
