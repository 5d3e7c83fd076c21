"""The types and limits of a study's settings, beyond those that a model's have."""

from typing import Annotated

from pydantic import BeforeValidator, Field

MOST_WEIGHTS, MOST_TOKENS = 10**13, 10**16
MOST_LISTED, MOST_RUNS = 1000, 20_000

Length = Annotated[int, Field(ge=1, le=65_536)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# These may be written as 2e9, which TOML takes for a float.
WeightCount = Annotated[int, Field(ge=1, le=MOST_WEIGHTS), BeforeValidator(_whole)]
TokenCount = Annotated[int, Field(ge=1, le=MOST_TOKENS), BeforeValidator(_whole)]

# TOML has no null, so a word takes back what a preset has set.
OR_NONE = BeforeValidator(lambda value: None if value == "none" else value)
