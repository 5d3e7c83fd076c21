"""How tokens are numbered and stored.

Token 0 is padding. A pretrained encoder's ids are our tokens, once its own padding is id 0.
Other ids, such as bytes, pixels and the classes that a model writes, are moved up by one.
"""

from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

Tokens = Int[np.ndarray, " n"]


def token_type(vocabulary: int) -> np.dtype:
    """The type that holds the tokens of a vocabulary of this size."""
    return np.dtype(np.uint16 if vocabulary <= 2**16 else np.uint32)


def as_tokens(ids: ArrayLike, count: int) -> Int[np.ndarray, "..."]:
    """Our tokens for ids from 0 to `count` - 1."""
    return np.asarray(ids).astype(token_type(count + 1)) + 1


def as_ids(tokens: Int[Any, "..."]) -> Int[np.ndarray, "..."]:
    """The inverse of `as_tokens`. Padding becomes -1."""
    return np.asarray(tokens, np.int32) - 1
