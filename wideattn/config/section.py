"""What all settings share: strict types, and docstrings as their meanings."""

from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from wideattn.system.plugins import is_own

# The limits are far above what anyone trains. Past them a slip of the pen would hang, or overflow.
MOST_COUNT, MOST_WEIGHTS, MOST_TOKENS = 10**9, 10**13, 10**16
MOST_LAYERS = MOST_HEADS = 4096
MOST_LISTED, MOST_RUNS = 1000, 20_000

Count = Annotated[int, Field(ge=1, le=MOST_COUNT)]
Size = Annotated[int, Field(ge=1, le=2**20)]
"""Of one axis of an array."""
Depth = Annotated[int, Field(ge=1, le=MOST_LAYERS)]
Positive = Annotated[float, Field(gt=0)]
Length = Annotated[int, Field(ge=1, le=65_536)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# These may be written as 2e9, which TOML takes for a float.
WeightCount = Annotated[int, Field(ge=1, le=MOST_WEIGHTS), BeforeValidator(_whole)]
TokenCount = Annotated[int, Field(ge=1, le=MOST_TOKENS), BeforeValidator(_whole)]


def _as_tuple(value: object) -> tuple:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _rising(numbers: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(numbers)) < len(numbers):
        raise ValueError("a number is listed twice")
    return tuple(sorted(numbers))


# TOML has no null, so a word takes back what a preset has set.
OR_NONE = BeforeValidator(lambda value: None if value == "none" else value)
# A list is kept as a tuple, since settings are hashed.
AS_TUPLE = BeforeValidator(_as_tuple)
NUMBERS = (AS_TUPLE, AfterValidator(_rising))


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
