"""A study's [model] table."""

from typing import Annotated, Literal

from pydantic import Field

from wideattn.config.shapes import Proportions, Shape
from wideattn.model.settings.definition import ModelDefinition
from wideattn.model.settings.section import AS_TUPLE, Count, Unused, is_own


class ModelConfig(ModelDefinition):
    """A model's settings, with those of where its weights come from and how it is run."""

    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A model to start from: a name on the Hugging Face hub, or a folder.

    To classify texts, it is a BERT, DistilBERT, RoBERTa or XLM-RoBERTa. For the task corpus, it is
    a Llama, Mistral, Qwen2 or Qwen3. A folder needs `config.json`, weights as safetensors, and
    `tokenizer.json` or a BERT's `vocab.txt`; pickled weights are never read. The width, the sizes
    of heads and MLPs, the block and the tokeniser come from it, and other values are refused.
    `data.length` is at most, and by default, its positions, of which an encoder's CLS takes one.
    """
    revision: Annotated[str, Field(min_length=1)] | None = None
    """The branch, tag or commit of model.pretrained on the hub; by default the latest commit.

    Each run records the commit. If the model has changed on the hub since a study began, set this
    to that commit.
    """
    sha256: str | None = None
    """The hash of model.pretrained's files. It is filled in, and other files are then refused."""
    pretrained_sizes: Annotated[tuple[Count, Count, Count], AS_TUPLE] | None = None
    """Filled in: the layers, heads and MLP size of a pretrained language model."""
    kernel: Literal["auto", "blocked", "cudnn", "splash"] = "auto"
    """Of softmax attention; "auto" is cuDNN on a GPU and splash on a TPU wherever they can run."""
    remat: bool = False
    """Recompute each layer in the backward pass: less memory, and a third more work."""
    unroll: Literal["auto"] | bool = "auto"
    """Compile each layer on its own, not as a loop; "auto" does on a GPU, for up to 32 layers.

    A loop copies all that its gradient needs into a stack and out again. "auto" keeps the loop
    under `model.remat`, and for deeper models, whose compilation would take too long. Results are
    the same either way.
    """

    @property
    def proportions(self) -> Proportions:
        ratio, matrices = self.mlp_dim / self.width, self.block_traits.mlp_matrices
        return Proportions(self.head_dim, ratio, self.queries_per_key, matrices)

    @property
    def checkpoint(self) -> str | None:
        """Where the pretrained weights are: a folder, or a name on the hub at its revision."""
        if self.pretrained and self.revision:
            return f"{self.pretrained}@{self.revision}"
        return self.pretrained

    @property
    def source_shape(self) -> Shape | None:
        """That of the pretrained language model, from which every other shape is made."""
        return Shape(*self.pretrained_sizes[:2]) if self.pretrained_sizes else None

    def unused(self) -> Unused:
        traits = self.attention_traits
        if self.pretrained:
            yield "data.tokens", "a pretrained model has its own tokeniser"
            yield "model.zero_outputs", "a pretrained model has its own weights"
            yield "model.classifier_dim", "a pretrained model has a linear classifier"
        else:
            for key in ("model.revision", "train.sparse_rows"):
                yield key, "model.pretrained is not set"
        if self.parameterisation != "completep":
            for name in ("base_width", "base_depth", "scale_every_attention"):
                yield f"model.{name}", 'model.parameterisation is not "completep"'
        for name in type(self.rotary).model_fields:
            if self.positions != "rotary":
                yield f"model.rotary.{name}", 'model.positions is not "rotary"'
            elif self.rotary.scaling == "linear" and name not in ("base", "factor", "scaling"):
                yield f"model.rotary.{name}", 'model.rotary.scaling is "linear"'
        if self.tie_embeddings:
            yield "train.head_rate", "the table of tokens is the head too"
        if self.ngrams:
            yield "train.sparse_rows", "n-grams need the whole table"
        else:
            yield "model.ngram_rows", "model.ngrams is empty"
        if self.pool != "cls":
            yield "model.fast_readout", 'model.pool is not "cls"'
        if self.pool == "none":
            yield "model.classifier_dim", "a target at every position has a linear classifier"
        if not traits.forms_weights:
            yield "model.attention_dropout", f"{self.attention} attention forms no weights to drop"
        if not (traits.has_kernel or is_own(self.attention)):
            yield (
                "model.shared_attention_dropout",
                f"{self.attention} attention has no fused kernel",
            )
        elif not self.attention_dropout:
            yield "model.shared_attention_dropout", "model.attention_dropout is 0"
        if self.loop.repeats == 1:
            for name in ("before", "after"):
                yield f"model.loop.{name}", "model.loop.repeats is 1"
        if not self.shaped.temperature:
            yield "model.shaped.tau0", "model.shaped.temperature is false"
        for name in type(self.shaped).model_fields.keys() - self.block_traits.options:
            yield f"model.shaped.{name}", 'model.block is not "shaped"'
