"""The built-in blocks' names, what each supports, and their options."""

from typing import Annotated, NamedTuple

from pydantic import Field

from wideattn.model.settings.section import Positive, Section


class ShapedConfig(Section):
    gamma: Annotated[float, Field(gt=0, le=1)] = 8**-0.5
    """The weight of each branch; the stream keeps sqrt(1 - gamma²). For "unshaped" too."""
    tau0: Positive = 1.0
    """Scores are divided by a further tau0 × sqrt(width)."""
    c_plus: float = 0.0
    """The ReLU's slope above 0 is 1 + c_plus / sqrt(width)."""
    c_minus: float = -1.0
    """Its slope below 0 is 1 + c_minus / sqrt(width)."""
    identity: bool = True
    """Add the identity to the attention weights."""
    centring: bool = True
    """Subtract uniform attention."""
    temperature: bool = True
    """Apply tau0's division."""


class BlockTraits(NamedTuple):
    """What a block supports. It stands here, so that a study is checked without JAX."""

    home: str = ""
    """Its file in model/blocks/, and its class."""
    takes_any_attention: bool = True
    takes_completep: bool = True
    options: tuple[str, ...] = ()
    """The settings of [model.shaped] that it reads."""
    mlp_matrices: int = 2


BLOCKS = {
    "pre-ln": BlockTraits("pre_ln:PreLN"),
    "post-ln": BlockTraits("post_ln:PostLN", takes_any_attention=False, takes_completep=False),
    "parallel": BlockTraits("parallel:Parallel"),
    "llama": BlockTraits("llama:Llama", mlp_matrices=3),
    "shaped": BlockTraits(
        "shaped:Shaped",
        takes_any_attention=False,
        takes_completep=False,
        options=tuple(ShapedConfig.model_fields),
    ),
    "unshaped": BlockTraits("shaped:Unshaped", takes_completep=False, options=("gamma",)),
}


def block_traits(name: object) -> BlockTraits:
    """The traits of a block. A user's own is checked when it is built."""
    return BLOCKS.get(str(name), BlockTraits())
