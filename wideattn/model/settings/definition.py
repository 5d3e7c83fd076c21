"""The settings of the model. The defaults are the wide-attention paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wideattn.model.settings import attention as types
from wideattn.model.settings.blocks import BLOCKS, BlockTraits, ShapedConfig, block_traits
from wideattn.model.settings.section import NUMBERS, Count, Positive, Rate, Section, one_of_or_own


class LoopConfig(Section):
    repeats: Annotated[int, Field(ge=1, le=1024)] | Literal["log"] = 1
    """Times that the shared layers are applied; "log" is ceil(log2(the model's length)).

    A loop gives depth without more weights (arXiv 2503.03961). With 3 layers, `before = 1` and
    `repeats = 2`, their order is 1, 2, 3, 2, 3. An input's own or padded length does not matter. A
    looped model cannot be pipelined.
    """
    before: Annotated[int, Field(ge=0)] = 0
    """A shape's first layers, which are applied once."""
    after: Annotated[int, Field(ge=0)] = 0
    """A shape's last layers, which are applied once."""


class Rotary(Section):
    base: Annotated[float, Field(gt=1, allow_inf_nan=False)] = 10_000.0
    """Of rotary positions: the slowest channels turn by about 1 / base from one to the next."""
    factor: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1.0
    """How far the context is stretched, by slowing the channels. A checkpoint sets these."""
    scaling: Literal["linear", "llama3", "yarn"] = "linear"
    """Which are slowed: all, or as in Llama 3 or in YaRN (arXiv 2309.00071) only the slow ones."""
    original_length: Count = 8192
    """For llama3 and yarn: the context before it was stretched."""
    slow_turns: Positive = 1.0
    """A channel that turns less often than this within that context is slowed in full."""
    fast_turns: Positive = 4.0
    """One that turns more often than this is left as it is."""


class ModelDefinition(Section):
    attention: types.AttentionName = "softmax"
    """A built-in type, or your own as "my_module:MyAttention"."""
    width: Annotated[int, Field(ge=2, le=2**17, multiple_of=2)] = 512
    """Size of the residual stream. At equal weights, the MLP keeps mlp_dim / width."""
    head_dim: Annotated[int, Field(ge=1, le=2**14)] = 64
    """Size of one head, whatever the number of heads."""
    queries_per_key: Count = 1
    """Heads that share their keys and values. The decoding cache is this many times smaller.

    It must divide a shape's heads, and `mesh.tensor` must divide what remains. Reformer has no keys
    of its own to share, and Synthesizer has them only with its `dot_product`.
    """
    qk_norm: bool = False
    """RMSNorm on each head's queries and keys, as in Qwen3, which keeps high rates stable.

    It bounds the scores, so CompleteP does not scale them further. ONNX cannot hold it.
    """
    qkv_bias: bool = False
    """Biases on queries, keys and values, as in Qwen2. It is for a language model's llama block."""
    mlp_dim: Annotated[int, Field(ge=1, le=2**24)] = 2048
    """Hidden size of a block's MLP; under hold = "heads+mlp", of the deepest shape's."""
    classifier_dim: Annotated[int, Field(ge=1, le=2**24)] | None = None
    """Hidden size of the classifier, the same for all shapes; by default mlp_dim."""
    compare_pairs: bool = False
    """The classifier of a pair also sees the difference and the product of the two encodings.

    The difference is absolute, as in InferSent (arXiv 1705.02364).
    """
    block: Annotated[str, one_of_or_own("block", BLOCKS, "my_module:MyBlock")] = "pre-ln"
    """One of pre-ln, llama, post-ln, parallel, shaped and unshaped, or yours as module:MyBlock."""
    norm_eps: Positive = 1e-6
    """What a norm adds to the variance."""
    positions: Literal["sinusoidal", "learned", "rotary", "none"] = "sinusoidal"
    """How the model knows the order of its tokens.

    Rotary positions turn queries and keys, which Synthesizer has only with its `dot_product`.
    """
    pool: Literal["cls", "mean", "none"] = "cls"
    """Classify from CLS, from the mean of what is not padding, or at every position.

    The mean includes CLS. "none" drops CLS and puts a linear classifier at every position, as
    corpus, lm, a5 and hops need. A causal model cannot pool at CLS, which comes first and would see
    nothing.
    """
    parameterisation: Literal["standard", "completep"] = "standard"
    """CompleteP scales the model and its optimiser, so that one rate suits every size."""
    base_width: Count = 256
    """For CompleteP: the width at which nothing is scaled."""
    base_depth: Count = 2
    """For CompleteP: the depth at which nothing is scaled."""
    scale_every_attention: bool = True
    """For CompleteP: every type's queries are divided by √head_dim, and not only softmax's.

    So the types of a sweep do not differ in the temperature of their scores. Folders of wideattn
    0.1 were trained without it.
    """
    causal: bool = False
    """A position attends only to itself and earlier ones."""
    scale_embeddings: bool = False
    """Multiply token embeddings by sqrt(width), so that they outweigh the positions."""
    tie_embeddings: bool = False
    """For a language model: the table of tokens also gives the logits.

    They are divided by `model.embedding_std` × √width, or under CompleteP × √`model.base_width`, so
    that they start as small as those of a separate matrix.
    """
    zero_outputs: bool = False
    """Attention's and the MLP's last matrices start at zero, so a block at first adds nothing."""
    embedding_std: Positive = 1.0
    """The standard deviation of the token embeddings at the start. With n-grams, make it 0.02."""
    ngrams: Annotated[tuple[Annotated[int, Field(ge=2, le=32)], ...], *NUMBERS] = ()
    """Add to each token the embeddings of the n-grams that end at it, such as [3, 5].

    So even one layer reads words and their parts (CANINE, arXiv 2103.06874). They are hashed, so
    there is no vocabulary, and a typo changes only a few rows. Their table starts at a standard
    deviation of 0.02, so that a row that training never meets adds almost nothing. Set
    `model.embedding_std = 0.02` too, and use no sinusoids, which would drown the n-grams. The table
    is quick to memorise a small data set, which `model.token_dropout` counters.
    """
    ngram_rows: Annotated[int, Field(ge=1, le=2**24)] = 65_536
    """Rows of the one table into which all n-grams are hashed."""
    patch: Literal[0, 3, 5, 7, 9] = 0
    """For images: add to each pixel a convolution of the square of this side around it.

    So even one layer sees edges. The square's mean is taken out, and a ReLU follows. It needs a
    whole image, and cannot be combined with denoising or a causal mask, since it would show what
    those hide.
    """
    convolution: Annotated[int, Field(ge=0, le=32)] = 0
    """Add to the embeddings a gated convolution over this many tokens, such as 3.

    One layer weighs tokens one by one, so without it, it cannot read "not good". The embeddings are
    projected to at most 64 channels and convolved into twice as many, of which one half gates the
    other. The projection back starts at zero, so a pretrained model begins as it was. The window is
    centred, or in a causal model looks only left, and padding reads as zeros. It keeps the fast
    readout, the decoding cache and ONNX, but a Llama export cannot hold it.
    """
    token_dropout: Rate = 0.0
    """The share of tokens whose whole embedding is dropped in training, n-grams included."""
    dropout: Rate = 0.1
    """Dropout on the embeddings, in the MLP and on both residual branches."""
    attention_dropout: Rate = 0.1
    """Dropout on attention weights."""
    shared_attention_dropout: bool = False
    """All queries of a head drop the same keys, so that a fused kernel can train with dropout.

    Ordinary attention dropout draws a mask for every score, which no fused kernel takes. This kind
    equals dropping those keys' values before the kernel.
    """
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Compute type; "auto" is bfloat16 on GPU and TPU. Parameters stay float32.

    The compiler may still sum gradients over chips in bfloat16. Under "float32", matrix products
    keep JAX's default precision, which is TensorFloat-32 on an A100 or later, and bfloat16 on a
    TPU. `JAX_DEFAULT_MATMUL_PRECISION=highest` gives full float32, which is slower.
    """
    fast_readout: bool = True
    """With CLS pooling, compute only the row of the last layer that is read. Exact."""
    shaped: ShapedConfig = ShapedConfig()
    loop: LoopConfig = LoopConfig()
    rotary: Rotary = Rotary()
    local: types.Local = types.Local()
    sparse: types.Sparse = types.Sparse()
    longformer: types.Longformer = types.Longformer()
    bigbird: types.BigBird = types.BigBird()
    linformer: types.Linformer = types.Linformer()
    performer: types.Performer = types.Performer()
    sinkhorn: types.Sinkhorn = types.Sinkhorn()
    synthesizer: types.Synthesizer = types.Synthesizer()
    reformer: types.Reformer = types.Reformer()

    @property
    def attention_traits(self) -> types.Traits:
        return types.TYPES.get(self.attention, types.OF_OWN_TYPE)

    @property
    def block_traits(self) -> BlockTraits:
        return block_traits(self.block)

    def check_shape(self, layers: int, heads: int) -> None:
        if heads % self.queries_per_key:
            raise ValueError(
                f"model.queries_per_key = {self.queries_per_key} must divide the {heads} head(s) "
                f"of {layers}x{heads}"
            )
        if self.loop.repeats != 1 and self.loop.before + self.loop.after >= layers:
            raise ValueError(
                f"model.loop.before and model.loop.after leave {layers}x{heads} no layer to repeat"
            )

    @model_validator(mode="after")
    def _causality_is_possible(self) -> Self:
        if self.causal and not self.attention_traits.can_be_causal:
            raise ValueError(
                f"{self.attention} attention cannot be causal; with model.causal, "
                f"model.attention can be {', '.join(types.CAUSAL)}"
            )
        if self.causal and self.pool == "cls":
            raise ValueError(
                "with model.causal, CLS comes first and sees no token; set model.pool = mean"
            )
        return self

    @model_validator(mode="after")
    def _parts_go_together(self) -> Self:
        block, is_softmax = self.block_traits, self.attention_traits.is_softmax
        if not block.takes_any_attention and not is_softmax:
            raise ValueError(f'model.block = "{self.block}" needs softmax attention')
        ignores_input = self.attention == "synthesizer" and not self.synthesizer.dot_product
        if self.positions == "rotary" and ignores_input:
            raise ValueError(
                'model.positions = "rotary" turns queries and keys, which synthesizer attention '
                "has only with model.synthesizer.dot_product"
            )
        has_no_keys = ignores_input or self.attention == "reformer"
        if self.queries_per_key > 1 and has_no_keys:
            raise ValueError(
                f"model.queries_per_key must be 1: {self.attention} attention has no keys to share"
            )
        if self.qk_norm and has_no_keys:
            raise ValueError(f"model.qk_norm must be false: {self.attention} attention has no keys")
        as_qwen2 = self.block == "llama" and self.attention == "softmax" and self.pool == "none"
        if self.qkv_bias and (self.qk_norm or not as_qwen2):
            raise ValueError(
                'model.qkv_bias needs the llama block, softmax attention, model.pool = "none" and '
                "no model.qk_norm"
            )
        if self.parameterisation == "completep" and not block.takes_completep:
            raise ValueError(
                f"CompleteP is for blocks with LayerNorm on each branch, not {self.block} ones; "
                "set model.parameterisation = standard"
            )
        flat = -(self.width**0.5)
        if "c_plus" in block.options and self.shaped.c_plus == self.shaped.c_minus == flat:
            raise ValueError("with these c_plus and c_minus, both of the ReLU's slopes are 0")
        return self
