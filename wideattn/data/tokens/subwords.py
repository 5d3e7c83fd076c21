"""The tokeniser of a corpus: a byte-level BPE that is trained here, or any tokenizer.json."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from wideattn.config.data import DataConfig
from wideattn.data.tokens.tokenisers import Piece, Tokeniser, pieces_of
from wideattn.data.tokens.vocabulary import Tokens, as_ids, as_tokens
from wideattn.hf import hub
from wideattn.hf.language_config import LanguageConfig
from wideattn.store import storage
from wideattn.system.console import warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

END = "<|endoftext|>"
BYTES_AND_END = 257
_USUAL_ENDS = (END, "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
_USUAL_STARTS = ("<|begin_of_text|>", "<s>", "<bos>")
_FEWEST_IDS = 2000  # in a shorter run, the cuts at its ends would weigh too much
_NEVER = -1e9  # the score of a piece that no text should give
# Tokenisers drop stray control characters, and SentencePiece writes a space as U+2581.
_NO_TEXT = dict.fromkeys({*range(32), 127} - set(b"\t\n\r")) | {0x2581: " "}
Ids = Int[np.ndarray, " ids"]


class Subwords(Tokeniser):
    """It neither pads nor cuts nor adds tokens, and a special token's name in a text is text."""

    def __init__(self, definition: str, end: str | None = None) -> None:
        """Opens `definition`, the text of a tokenizer.json, whose token `end` ends a document."""
        parts = json.loads(definition) | dict.fromkeys(("padding", "truncation", "post_processor"))
        if parts["model"].get("dropout"):
            parts["model"]["dropout"] = None
        if end:
            parts["added_tokens"] = _with_special(parts, end)
        self.definition, self.hash = json.dumps(parts), digest(parts)
        self.is_byte_level = (parts.get("decoder") or {}).get("type") == "ByteLevel"
        self._keeps_every_byte = self.is_byte_level and not parts.get("normalizer")
        self._library = Tokenizer.from_str(self.definition)
        self._library.encode_special_tokens = True
        names = {number: name for name, number in self._library.get_vocab().items()}
        self.names = [names.get(number) or _unused(number) for number in range(max(names) + 1)]
        self.fillers = tuple(n for n, name in enumerate(self.names) if name == _unused(n))
        added = sorted(self._library.get_added_tokens_decoder().items())
        self._special = {token.content: number for number, token in added if token.special}
        if not self._special:
            raise ValueError(f"it has no special token, such as {END}, to put between documents")
        usual = [name for name in _USUAL_ENDS if name in self._special]
        self.end = self._special[end or [*usual, *self._special][0]]
        """The id that stands between documents."""
        others = [self._special[name] for name in (*usual, *_USUAL_STARTS) if name in self._special]
        self.boundaries = [self.end, *others]
        """The ids that do so in others' shards. llm.c has Llama 3's start of text there."""

    def __reduce__(self) -> tuple:
        # The library's own pickle forgets how it reads text.
        return Subwords, (self.definition, self.names[self.end])

    @property
    def key(self) -> str:
        """A hash of all that decides the ids of a corpus."""
        return digest(self.hash, self.end)

    def files(self) -> dict[str, str]:
        """What a folder must hold for `load` to give this tokeniser."""
        settings = storage.as_json({"eos_token": self.names[self.end]})
        return {hub.TOKENISER: self.definition, hub.TOKENISER_CONFIG: settings}

    def for_export(self) -> str:
        """A tokenizer.json that reads a special token's name as text, with no option set."""
        parts = json.loads(self.definition)
        if isinstance(vocabulary := parts["model"]["vocab"], dict):
            # All added tokens, or the library would number those that remain anew.
            vocabulary |= {token["content"]: token["id"] for token in parts["added_tokens"]}
        else:  # a Unigram model, whose pieces are a list
            later = [token for token in parts["added_tokens"] if token["id"] >= len(vocabulary)]
            vocabulary += [[token["content"], _NEVER] for token in later]
        ordinary = [token for token in parts["added_tokens"] if not token["special"]]
        return json.dumps(parts | {"added_tokens": ordinary})

    def ids(self, texts: Sequence[str]) -> list[Ids]:
        """The tokeniser's own ids for each text. It uses every core."""
        return [np.fromiter(one.ids, np.uint32) for one in self._library.encode_batch_fast(texts)]

    def tokens(self, text: str) -> Tokens:
        return as_tokens(self._library.encode(text).ids, len(self.names))

    def text_of(self, tokens: Tokens, after: Tokens | None = None) -> str:
        """The text of the tokens before the first that ends a document."""
        ids = [*as_ids(tokens).tolist(), self.end]
        # A decoder drops the space that begins a text, so the prompt is decoded with it.
        prompt = [] if after is None else as_ids(after).tolist()
        whole = self._library.decode(prompt + ids[: ids.index(self.end)])
        return whole[len(self._library.decode(prompt)) :]

    def whole_text(self, tokens: Tokens) -> str:
        """The text of all the documents, without what ends them."""
        return self._library.decode(as_ids(tokens).tolist())

    def pieces(self, texts: Sequence[str]) -> list[list[Piece]]:
        return [
            pieces_of(text, self.tokens(text).tolist(), self._library.encode(text).offsets)
            for text in texts
        ]

    def vocabulary(self) -> list[str]:
        return ["<pad>", *self.names]

    @cached_property
    def letters(self) -> Int[np.ndarray, " ids"]:
        """The length of each id's name, which in a byte-level tokeniser is its bytes."""
        lengths = np.array(list(map(len, self.names)), np.int32)
        lengths[list(self._special.values())] = 0
        return lengths

    def first_loss(self, texts: Sequence[str], ids: Sequence[Ids]) -> tuple[int, str] | None:
        """The first of the texts that its `ids` do not give back: its index, and what changes."""
        doubtful = [
            index
            for index, (text, own) in enumerate(zip(texts, ids, strict=True))
            if not (self._keeps_every_byte and self.letters[own].sum() == len(text.encode()))
        ]
        decoded = self._library.decode_batch([ids[index].tolist() for index in doubtful])
        for index, text in zip(doubtful, decoded, strict=True):
            if text != texts[index] and (given := _plain(texts[index])) != (back := _plain(text)):
                same = next(n for n in range(len(given) + 1) if given[n : n + 1] != back[n : n + 1])
                near = slice(max(same - 15, 0), same + 15)
                return index, f"{given[near]!r} comes back as {back[near]!r}"
        return None

    def share_of_other_ids(self, ids: Ids) -> float:
        """The share of the ids that it would not give to their text. If it made them, none."""
        special = np.isin(ids, list(self._special.values()))
        runs = [run[self.letters[run] > 0] for run in np.split(ids, np.flatnonzero(special))]
        again = self.ids(self._library.decode_batch([run.tolist() for run in runs]))
        pairs = zip(runs, again, strict=True)
        other = sum((Counter(run.tolist()) - Counter(own.tolist())).total() for run, own in pairs)
        return other / max(len(ids), _FEWEST_IDS)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_NO_TEXT)).strip()


def _with_special(parts: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """The added tokens, among which `name` is special, as transformers makes an end token."""
    added = parts["added_tokens"]
    if any(token["content"] == name for token in added):
        return [token | {"special": True} if token["content"] == name else token for token in added]
    if (number := Tokenizer.from_str(json.dumps(parts)).token_to_id(name)) is None:
        raise ValueError(f"it lacks {name}, the end token that {hub.TOKENISER_CONFIG} names")
    return sorted([*added, _special(number, name)], key=lambda one: one["id"])


def _special(number: int, name: str) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": name, **flags, "special": True}


def _unused(number: int) -> str:
    return f"<|unused_{number}|>"


def trained(texts: Iterable[str], size: int) -> str:
    """The tokenizer.json of a byte-level BPE with exactly `size` ids."""
    library = Tokenizer(models.BPE())
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    library.train_from_iterator(texts, trainer)
    parts = json.loads(library.to_str())
    vocabulary = parts["model"]["vocab"]
    if len(vocabulary) < size:  # filled up, so that a model's size is known without the data
        warn(f"the texts give only {len(vocabulary):,} of the data.vocabulary = {size:,} ids")
        vocabulary |= {_unused(number): number for number in range(len(vocabulary), size)}
    return json.dumps(parts)


def of(config: DataConfig) -> Subwords:
    assert config.tokeniser
    return load(config.tokeniser, config.ids or 0)


def of_checkpoint(config: LanguageConfig) -> Subwords:
    found = load(config.source, config.ids)
    if len(found.names) > config.ids:
        raise UserError(
            f"The tokeniser of {config.source} has {len(found.names):,} tokens, and its weights "
            f"are for {config.ids:,}. Both must be one model's."
        )
    return found


def load(source: str, ids: int = 0) -> Subwords:
    """The tokeniser in a file or a folder, or that of a name on the hub with any "@revision".

    Fillers bring it to so many `ids`.
    """
    is_file = source.endswith(".json")
    file = storage.path_of(source) if is_file else hub.file_of(source, hub.TOKENISER)
    if not file.exists():
        raise UserError(f'data.tokeniser = "{source}" does not exist.')
    settings = {}
    if file.name == hub.TOKENISER:
        settings = hub.optional_json(str(file.parent) if is_file else source, hub.TOKENISER_CONFIG)
    try:
        end, padding = (hub.named_token(settings, role) for role in ("eos_token", "pad_token"))
        return _opened(file.read_bytes(), end, padding, ids)
    except Exception as error:  # which is all that the library raises
        raise UserError(f"{file} is damaged, or is not a tokenizer.json: {error}.") from None


@lru_cache(4)
def _opened(content: bytes, end: str | None, padding: str | None, ids: int) -> Subwords:
    definition = content.decode("utf-8-sig")
    if not end and not any(token["special"] for token in json.loads(definition)["added_tokens"]):
        end = padding  # as in the export of a model of bytes
    found = Subwords(definition, end)
    if ids <= len(found.names):
        return found
    parts = json.loads(found.definition)
    parts["added_tokens"] += [_special(n, _unused(n)) for n in range(len(found.names), ids)]
    return Subwords(json.dumps(parts), found.names[found.end])
