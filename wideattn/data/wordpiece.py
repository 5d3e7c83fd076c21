"""A pretrained model's tokeniser. A pair becomes one sequence: [CLS] a [SEP] b [SEP]."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import tokenizers

from wideattn.data.source import Tokens
from wideattn.data.tokenisers import Piece, Tokeniser
from wideattn.errors import UserError
from wideattn.pretrained import hub

_SPECIAL = ("PAD", "UNK", "CLS", "SEP")
_MOST_IDS = 2**16 - 1  # tokens are stored in 16 bits


class WordPiece(Tokeniser):
    def __init__(self, definition: str, length: int) -> None:
        """`definition` is the text of a tokenizer.json."""
        self.definition, self._library = _opened(definition)
        self.size, self._length = self._library.get_vocab_size(), length
        special = [self._library.token_to_id(f"[{name}]") for name in _SPECIAL]
        if None in special:
            raise ValueError(f"it lacks one of {', '.join(_SPECIAL)}")
        self.padding, self.unknown, self.cls, self.separator = special

    def ids(self, text: str) -> list[int]:
        return self._library.encode(text, add_special_tokens=False).ids

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Without CLS, which the model adds. What does not fit comes last, to be cut off."""
        return [np.array(self._joined(list(map(self.ids, texts)), self.separator), np.uint16)]

    def _joined(self, sides: list[list[Any]], separator: Any) -> list[Any]:
        kept, rest = [], []
        for side, count in zip(sides, self._shares(list(map(len, sides))), strict=True):
            kept += [*side[:count], separator]
            rest += side[count:]
        return kept + rest

    def pieces(self, texts: Sequence[str]) -> list[list[Piece]]:
        """An unknown token is shown as the word that it is part of."""

        def piece(one: int, word: str) -> Piece:
            name = word if one == self.unknown else self._library.id_to_token(one)
            return name[2:] if name.startswith("##") else f" {name}", [one]

        sides = [[piece(one, w) for w in text.split() for one in self.ids(w)] for text in texts]
        return [self._joined(sides, piece(self.separator, ""))]

    def _shares(self, lengths: list[int]) -> list[int]:
        """How many tokens each text keeps. Of a pair, the longer is cut first."""
        room = self._length - len(lengths)  # each text ends in [SEP]
        if len(lengths) == 1:
            return [min(lengths[0], room)]
        shorter = min(*lengths, room // 2)
        longer = min(max(lengths), room - shorter)
        return [longer, shorter] if lengths[0] > lengths[1] else [shorter, longer]

    def vocabulary(self) -> list[str]:
        return list(map(self._library.id_to_token, range(self.size)))


@lru_cache(4)
def _opened(definition: str) -> tuple[str, Any]:
    """It neither pads nor cuts, and "[SEP]" in a user's text stays text."""
    parts = json.loads(definition)
    ordinary = [token for token in parts["added_tokens"] if not token["special"]]
    plain = json.dumps(parts | {"padding": None, "truncation": None, "added_tokens": ordinary})
    found: Any = tokenizers.Tokenizer.from_str(plain)
    # From tokenizers 1.0 on, it must be compiled. transformers still asks for an older one.
    return plain, found.compile() if hasattr(found, "compile") else found


def load(source: str, length: int) -> WordPiece:
    file = hub.file_of(source, hub.TOKENISER)
    try:
        found = WordPiece(file.read_bytes().decode(), length)
    except Exception as error:  # which is all that older versions of tokenizers raise
        raise UserError(
            f"{file} is damaged, or is not a tokeniser of BERT's kind ({error}). "
            "Copy or download it again."
        ) from None
    if found.size > _MOST_IDS or found.padding != 0:
        raise UserError(
            f"The tokeniser of {source} has {found.size:,} tokens. wideattn takes one of up to "
            f'{_MOST_IDS:,}, of which the first is [PAD], as "{hub.EXAMPLE}" has.'
        )
    return found
