"""The tokeniser of a corpus: a byte-level BPE that is trained here, or any tokenizer.json."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from wideattn.data.tokens.tokenisers import Piece, Tokeniser, pieces_of
from wideattn.data.tokens.vocabulary import Tokens, as_ids, as_tokens
from wideattn.pretrained import hub
from wideattn.store import storage
from wideattn.system.console import warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

END = "<|endoftext|>"
BYTES_AND_END = 257
_USUAL_ENDS = (END, "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
_USUAL_STARTS = ("<|begin_of_text|>", "<s>", "<bos>")


class Subwords(Tokeniser):
    """It neither pads nor cuts nor adds tokens, and a special token's name in a text is text."""

    def __init__(self, definition: str) -> None:
        """Opens `definition`, the text of a tokenizer.json."""
        parts = json.loads(definition) | dict.fromkeys(("padding", "truncation", "post_processor"))
        if parts["model"].get("dropout"):
            parts["model"]["dropout"] = None
        self.definition, self.hash = json.dumps(parts), digest(parts)
        self.is_byte_level = (parts.get("decoder") or {}).get("type") == "ByteLevel"
        self._library = Tokenizer.from_str(self.definition)
        self._library.encode_special_tokens = True
        names = {number: name for name, number in self._library.get_vocab().items()}
        self.names = [names.get(number) or _unused(number) for number in range(max(names) + 1)]
        added = sorted(self._library.get_added_tokens_decoder().items())
        self._special = {token.content: number for number, token in added if token.special}
        if not self._special:
            raise ValueError(f"it has no special token, such as {END}, to put between documents")
        usual = [name for name in _USUAL_ENDS if name in self._special]
        self.end = self._special[[*usual, *self._special][0]]
        """The id that stands between documents."""
        starts = [self._special[name] for name in _USUAL_STARTS if name in self._special]
        self.boundaries = [self.end, *starts]
        """The ids that do so in others' shards. llm.c has Llama 3's start of text there."""

    def __reduce__(self) -> tuple:
        return Subwords, (self.definition,)  # the library's own pickle forgets how it reads text

    def ids(self, texts: Sequence[str]) -> list[Int[np.ndarray, " ids"]]:
        """The tokeniser's own ids for each text. It uses every core."""
        return [np.fromiter(one.ids, np.uint32) for one in self._library.encode_batch_fast(texts)]

    def tokens(self, text: str) -> Tokens:
        return as_tokens(self._library.encode(text).ids, len(self.names))

    def text_of(self, tokens: Tokens) -> str:
        """The text of the tokens before the first that ends a document."""
        ids = [*as_ids(tokens).tolist(), self.end]
        return self._library.decode(ids[: ids.index(self.end)])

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

    def warn_if_lossy(self, texts: Sequence[str]) -> None:
        if any(self.text_of(self.tokens(text)).strip() != text.strip() for text in texts):
            warn(
                "the tokeniser does not give back the texts as they were, so a model has less to "
                "predict, and its bits per byte are flattered. A byte-level tokeniser loses nothing"
            )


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


def load(source: str) -> Subwords:
    """The tokeniser in a file or a folder, or that of a name on the hub with any "@revision"."""
    is_file = source.endswith(".json")
    file = storage.path_of(source) if is_file else hub.file_of(source, hub.TOKENISER)
    if not file.exists():
        raise UserError(f'data.tokeniser = "{source}" does not exist.')
    try:
        return _opened(file.read_bytes())
    except Exception as error:  # which is all that the library raises
        raise UserError(f"{file} is damaged, or is not a tokenizer.json: {error}.") from None


@lru_cache(4)
def _opened(content: bytes) -> Subwords:
    return Subwords(content.decode("utf-8-sig"))
