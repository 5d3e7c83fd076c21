"""The settings of the model. The defaults are the wide-attention paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wideattn.config import attention as types
from wideattn.config.blocks import BLOCKS, BlockTraits, ShapedConfig, block_traits
from wideattn.config.section import NUMBERS, Count, Positive, Rate, Section, one_of_or_own
from wideattn.config.shapes import Proportions


class LoopConfig(Section):
    repeats: Annotated[int, Field(ge=1, le=1024)] | Literal["log"] = 1
    """Times that the shared layers are applied; "log" is ceil(log2(the model's length))."""
    before: Annotated[int, Field(ge=0)] = 0
    """A shape's first layers, which are applied once."""
    after: Annotated[int, Field(ge=0)] = 0
    """Likewise its last layers."""


class ModelDefinition(Section):
    attention: types.AttentionName = "softmax"
    """A built-in type, or your own as "my_module:MyAttention"."""
    width: Annotated[int, Field(ge=2, multiple_of=2)] = 512
    """Size of the residual stream. Under hold = "params", the MLP keeps mlp_dim / width."""
    head_dim: Count = 64
    """Size of one head, whatever the number of heads."""
    queries_per_key: Count = 1
    """Heads that share their keys and values. The decoding cache is this many times smaller."""
    mlp_dim: Count = 2048
    """Hidden size of a block's MLP; under hold = "heads+mlp", of the deepest shape's."""
    classifier_dim: Count | None = None
    """Hidden size of the classifier, the same for all shapes; by default mlp_dim."""
    compare_pairs: bool = False
    """The classifier of a pair also sees the difference and the product of the two encodings."""
    block: Annotated[str, one_of_or_own("block", BLOCKS, "my_module:MyBlock")] = "pre-ln"
    """Or "llama", "post-ln", "parallel", "shaped", "unshaped", or your own as "module:MyBlock"."""
    norm_eps: Positive = 1e-6
    """What a norm adds to the variance."""
    positions: Literal["sinusoidal", "learned", "rotary", "none"] = "sinusoidal"
    """How the model knows the order of its tokens."""
    pool: Literal["cls", "mean", "none"] = "cls"
    """Classify from CLS, from the mean of what is not padding, or at every position."""
    parameterisation: Literal["standard", "completep"] = "standard"
    """CompleteP scales the model and its optimiser, so that one rate suits every size."""
    base_width: Count = 256
    """For CompleteP: the width at which nothing is scaled."""
    base_depth: Count = 2
    """For CompleteP: likewise the depth."""
    causal: bool = False
    """A position attends only to itself and earlier ones."""
    scale_embeddings: bool = False
    """Multiply token embeddings by sqrt(width), so that they outweigh the positions."""
    tie_embeddings: bool = False
    """For a language model: the table of tokens also gives the logits."""
    embedding_std: Positive = 1.0
    """The standard deviation of the token embeddings at the start. With n-grams, make it 0.02."""
    ngrams: Annotated[tuple[Annotated[int, Field(ge=2, le=32)], ...], *NUMBERS] = ()
    """Add to each token the embeddings of the n-grams that end at it, such as [3, 5]."""
    ngram_rows: Annotated[int, Field(ge=1, le=2**24)] = 65_536
    """Rows of the one table into which all n-grams are hashed."""
    patch: Literal[0, 3, 5, 7, 9] = 0
    """For images: add to each pixel a convolution of the square of this side around it."""
    convolution: Annotated[int, Field(ge=0, le=32)] = 0
    """Add to the embeddings a gated convolution over this many tokens, such as 3."""
    token_dropout: Rate = 0.0
    """The share of tokens whose whole embedding is dropped in training, n-grams included."""
    dropout: Rate = 0.1
    """Dropout on the embeddings, in the MLP and on both residual branches."""
    attention_dropout: Rate = 0.1
    """Dropout on attention weights."""
    shared_attention_dropout: bool = False
    """All queries of a head drop the same keys, so that a fused kernel can train with dropout."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Compute type; "auto" is bfloat16 on GPU and TPU. Parameters stay float32."""
    fast_readout: bool = True
    """With CLS pooling, compute only the row of the last layer that is read. Exact."""
    shaped: ShapedConfig = ShapedConfig()
    loop: LoopConfig = LoopConfig()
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

    @property
    def proportions(self) -> Proportions:
        ratio, matrices = self.mlp_dim / self.width, self.block_traits.mlp_matrices
        return Proportions(self.head_dim, ratio, self.queries_per_key, matrices)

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
        if self.positions == "rotary" and not is_softmax:
            raise ValueError('model.positions = "rotary" needs softmax attention')
        if self.queries_per_key > 1 and not is_softmax:
            raise ValueError("model.queries_per_key above 1 needs softmax attention")
        if self.parameterisation == "completep" and not block.takes_completep:
            raise ValueError(
                f"CompleteP is for blocks with LayerNorm on each branch, not {self.block} ones; "
                "set model.parameterisation = standard"
            )
        flat = -(self.width**0.5)
        if "c_plus" in block.options and self.shaped.c_plus == self.shaped.c_minus == flat:
            raise ValueError("with these c_plus and c_minus, both of the ReLU's slopes are 0")
        return self


class ModelConfig(ModelDefinition):
    """A model's settings, with those of where its weights come from and how it is run."""

    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A BERT, DistilBERT or RoBERTa to start from: a name on the Hugging Face hub, or a folder."""
    revision: Annotated[str, Field(min_length=1)] | None = None
    """Its branch, tag or commit on the hub; by default the latest commit."""
    sha256: str | None = None
    """The hash of its files. It is filled in, and other files are then refused."""
    kernel: Literal["auto", "blocked", "cudnn", "splash"] = "auto"
    """Of softmax attention; "auto" is cuDNN on a GPU and splash on a TPU wherever they can run."""
    remat: bool = False
    """Recompute each layer in the backward pass: less memory, and a third more work."""
    unroll: Literal["auto"] | bool = "auto"
    """Compile each layer on its own, not as a loop; "auto" does on a GPU, for up to 32 layers."""

    @property
    def checkpoint(self) -> str | None:
        """Where the pretrained weights are: a folder, or a name on the hub at its revision."""
        if self.pretrained and self.revision:
            return f"{self.pretrained}@{self.revision}"
        return self.pretrained
