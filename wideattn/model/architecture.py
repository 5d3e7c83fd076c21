"""What a model is: all that decides its function and the shapes of its parameters."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from wideattn.model.settings.definition import ModelDefinition
from wideattn.model.settings.section import MOST_HEADS, Count, Depth


class Architecture(ModelDefinition):
    """A model's sizes and settings.

    It takes every setting of a study's `[model]` table that defines the model, such as `width`,
    `block` and `positions`. Unless they are given, `head_dim` is `width // heads`, and `mlp_dim`
    and `classifier_dim` are `4 * width`.
    """

    layers: Depth
    """Blocks, each with weights of its own."""
    heads: Annotated[int, Field(ge=1, le=MOST_HEADS)]
    """Attention heads in each layer."""
    vocabulary: Count
    """Tokens are from 1 to one less than this, and 0 is padding."""
    classes: Count
    """Logits for each example, or with `pool = "none"` for each position."""
    inputs: Annotated[int, Field(ge=1, le=2)] = 1
    """Sequences in an example. The two of a pair share the backbone."""
    separator: int = 0
    """The token that ends each text, if a pair is one sequence."""
    length: Count
    """The longest input, before CLS."""
    image_side: int = 0
    """Pixels in a row, for `patch`."""
    embedding: str = "plain"
    """Its name in `embedding.EMBEDDINGS`."""
    head: str = "classifier"
    """Its name in `heads.HEADS`."""
    denoising: bool = False
    """It has an embedding for a hidden token, and a second head that says which token it was."""
    classifier_dim: Count = 2048
    dtype: Literal["float32", "bfloat16"] = "float32"
    variance_by_fan_in: bool = False
    """A block without norms sets it for its own matrices."""

    @model_validator(mode="before")
    @classmethod
    def _with_usual_sizes(cls, given: dict[str, Any]) -> dict[str, Any]:
        width, heads = given.get("width", cls.model_fields["width"].default), given.get("heads")
        if not (isinstance(width, int) and isinstance(heads, int) and heads > 0):
            return given  # the field's own error is clearer
        usual: dict[str, Any] = {"head_dim": max(width // heads, 1), "mlp_dim": 4 * width}
        usual["classifier_dim"] = given.get("mlp_dim", 4 * width)
        if given.get("pool") == "none":
            usual["head"] = "per-position"
        elif given.get("inputs") == 2:
            usual["head"] = "pair"
        return usual | given

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        self.check_shape(self.layers, self.heads)
        if self.tie_embeddings and (self.pool != "none" or self.classes != self.vocabulary - 1):
            raise ValueError(
                'tie_embeddings needs pool = "none" and classes = vocabulary - 1, '
                "since class c is token c + 1"
            )
        return self

    @property
    def has_cls(self) -> bool:
        """A CLS token goes in front of the input. Mean pooling includes it."""
        return self.pool != "none"

    @property
    def longest(self) -> int:
        """Positions, with CLS."""
        return self.length + 1 if self.has_cls else self.length

    @property
    def key_heads(self) -> int:
        """Heads of keys and values."""
        return self.heads // self.queries_per_key

    @property
    def keys_are_linear(self) -> bool:
        """A key is one matrix times its input, so that matrix can be folded into the query."""
        return self.positions != "rotary" and not self.qk_norm

    @property
    def hidden_token(self) -> int:
        """The id that denoising hides a token by. It follows the vocabulary and CLS."""
        return self.vocabulary + 1 if self.has_cls else self.vocabulary

    @property
    def in_training(self) -> Self:
        """Denoising reads every row, so it trains without the fast readout."""
        return self.model_copy(update={"fast_readout": False}) if self.denoising else self

    @property
    def drops_embeddings(self) -> float:
        """The higher rate of dropout between the embedding and the first block."""
        return max(self.dropout, self.token_dropout)

    @property
    def dropout_in_kernel(self) -> float:
        """The rate of attention dropout that the kernel itself must apply, as no fused one can."""
        return 0 if self.shared_attention_dropout else self.attention_dropout

    def tokens_shape(self, batch: int, length: int) -> tuple[int, ...]:
        return (batch, length) if self.inputs == 1 else (batch, self.inputs, length)

    @property
    def order(self) -> list[int]:
        """The layers as they are applied. By the declared length, so padding changes nothing."""
        loop, layers = self.loop, list(range(self.layers))
        if loop.repeats == 1:
            return layers
        if loop.repeats == "log":
            repeats = max(math.ceil(math.log2(self.length)), 1)
        else:
            repeats = loop.repeats
        end = self.layers - loop.after
        return layers[: loop.before] + layers[loop.before : end] * repeats + layers[end:]

    @property
    def reads_one_row(self) -> bool:
        return self.fast_readout and self.pool == "cls"

    @property
    def full_layers(self) -> int:
        """Applications of a block that compute every row."""
        return len(self.order) - 1 if self.reads_one_row else len(self.order)

    @property
    def completep(self) -> bool:
        return self.parameterisation == "completep"

    @property
    def fan_in_initialised(self) -> bool:
        """Matrices start as N(0, 1 / fan-in), and not Xavier-uniform."""
        return self.completep or self.variance_by_fan_in

    @property
    def branch_scale(self) -> float:
        """CompleteP's weight on every residual branch."""
        return self.base_depth / len(self.order) if self.completep else 1
