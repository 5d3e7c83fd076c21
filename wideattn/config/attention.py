"""The attention types' names and options."""

from typing import Annotated, Any

from pydantic import Field

from wideattn.config.section import Count, Positive, Section, one_of_or_own

NAMES = (
    *("softmax", "local", "sparse", "longformer", "bigbird", "linformer"),
    *("linear", "performer", "sinkhorn", "synthesizer", "reformer"),
)
CAUSAL = ("softmax", "local", "linear")

Even = Annotated[int, Field(ge=2, multiple_of=2)]


def owner_of(key: str) -> str | None:
    """The type that a dotted key is an option of."""
    return next((name for name in NAMES if f"model.{name}." in key), None)


def only_options_of(used: list[Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if owner_of(key) in (None, *used)}


AttentionName = Annotated[str, one_of_or_own("type", NAMES, "my_module:MyAttention")]


class Local(Section):
    block: Count = 50
    """Positions that see each other."""


class Sparse(Section):
    block: Count = 128
    """Positions that see each other."""
    summary: Count = 8
    """Positions at the end of each block that all others see."""


class Longformer(Section):
    window: Even = 512
    """A position sees half of this to each side."""


class BigBird(Section):
    block: Count = 64
    """Positions in a block."""
    random: Annotated[int, Field(ge=0)] = 3
    """Random blocks that each block sees, in each head."""


class Linformer(Section):
    rank: Count = 256
    """Keys and values are projected to this many."""


class Performer(Section):
    features: Count = 256
    """Random features of a query or key."""


class Sinkhorn(Section):
    block: Count = 50
    """Positions in a block."""
    temperature: Positive = 0.75
    """Lower is nearer to a permutation."""
    iterations: Count = 8
    """Rounds of normalising columns and rows."""


class Synthesizer(Section):
    rank: Count = 32
    """Of the learned matrix of scores."""
    dot_product: bool = False
    """Add the usual scores of queries and keys."""


class Reformer(Section):
    buckets: Even = 32
    """Of the hash."""
    chunk: Count = 64
    """Sorted positions in a chunk."""
    rounds: Count = 2
    """Independent hashes."""
