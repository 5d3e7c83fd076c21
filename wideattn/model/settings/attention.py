"""The attention types' names, what each supports, and their options."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from wideattn.model.settings.section import Positive, Section, Size, one_of_or_own


class Traits(NamedTuple):
    """What an attention type supports. It stands here, so that a study is checked without JAX."""

    home: str = ""
    """Its file in model/attention/, and its class."""
    is_softmax: bool = False
    """It is plain attention, which fused kernels and ONNX need."""
    can_be_causal: bool = False
    has_kernel: bool = False
    """It scores every pair of positions, through `model.kernel`."""
    forms_weights: bool = True
    """It has attention weights for dropout to drop."""
    cls_is_global: bool = False
    """It is sparse, but CLS sees every position."""


TYPES = {
    "softmax": Traits("softmax:Softmax", is_softmax=True, can_be_causal=True, has_kernel=True),
    "local": Traits("local:Local", can_be_causal=True),
    "sparse": Traits("sparse:Sparse", cls_is_global=True),
    "longformer": Traits("longformer:Longformer", cls_is_global=True),
    "bigbird": Traits("bigbird:BigBird", cls_is_global=True),
    "linformer": Traits("linformer:Linformer"),
    "linear": Traits("linear:Linear", can_be_causal=True, forms_weights=False),
    "performer": Traits("performer:Performer", forms_weights=False),
    "sinkhorn": Traits("sinkhorn:Sinkhorn"),
    "synthesizer": Traits("synthesizer:Synthesizer", has_kernel=True),
    "reformer": Traits("reformer:Reformer"),
}
OF_OWN_TYPE = Traits(can_be_causal=True)  # its class is asked when the model is built
NAMES = tuple(TYPES)
CAUSAL = tuple(name for name in TYPES if TYPES[name].can_be_causal)

Even = Annotated[int, Field(ge=2, le=2**17, multiple_of=2)]


def owner_of(key: str) -> str | None:
    """The type that a dotted key is an option of."""
    return next((name for name in NAMES if f"model.{name}." in key), None)


def only_options_of(used: list[Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if owner_of(key) in (None, *used)}


AttentionName = Annotated[str, one_of_or_own("type", NAMES, "my_module:MyAttention")]


class Local(Section):
    block: Size = 50
    """Positions that see each other."""


class Sparse(Section):
    block: Size = 128
    """Positions that see each other."""
    summary: Size = 8
    """Positions at the end of each block that all others see."""


class Longformer(Section):
    window: Even = 512
    """A position sees half of this to each side."""


class BigBird(Section):
    block: Size = 64
    """Positions in a block."""
    random: Annotated[int, Field(ge=0, le=1024)] = 3
    """Random blocks that each block sees, in each head."""


class Linformer(Section):
    rank: Size = 256
    """Keys and values are projected to this many."""


class Performer(Section):
    features: Size = 256
    """Random features of a query or key."""


class Sinkhorn(Section):
    block: Size = 50
    """Positions in a block."""
    temperature: Positive = 0.75
    """Lower is nearer to a permutation."""
    iterations: Annotated[int, Field(ge=1, le=1024)] = 8
    """Rounds of normalising columns and rows."""


class Synthesizer(Section):
    rank: Size = 32
    """Of the learned matrix of scores."""
    dot_product: bool = False
    """Add the usual scores of queries and keys."""


class Reformer(Section):
    buckets: Even = 32
    """Of the hash."""
    chunk: Size = 64
    """Sorted positions in a chunk."""
    rounds: Annotated[int, Field(ge=1, le=1024)] = 2
    """Independent hashes."""
