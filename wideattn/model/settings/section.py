"""What all settings share: strict types, and docstrings as their meanings."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

# The limits are far above what anyone trains. Past them a slip of the pen would hang, or overflow.
MOST_COUNT = 10**9
MOST_LAYERS = MOST_HEADS = 4096

Count = Annotated[int, Field(ge=1, le=MOST_COUNT)]
Size = Annotated[int, Field(ge=1, le=2**20)]
"""Of one axis of an array."""
Depth = Annotated[int, Field(ge=1, le=MOST_LAYERS)]
Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Unused = Iterator[tuple[str, str]]
"""Settings that do nothing, each with the reason."""


def _as_tuple(value: object) -> tuple:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _rising(numbers: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(numbers)) < len(numbers):
        raise ValueError("a number is listed twice")
    return tuple(sorted(numbers))


# A list is kept as a tuple, since settings are hashed.
AS_TUPLE = BeforeValidator(_as_tuple)
NUMBERS = (AS_TUPLE, AfterValidator(_rising))


def is_own(name: str) -> bool:
    """Whether it names a user's own code, as "module:name"."""
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


def one_of_or_own(kind: str, names: Collection[str], example: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names and not is_own(name):
            raise ValueError(f'the {kind}s are {", ".join(names)}, or your own as "{example}"')
        return name

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
