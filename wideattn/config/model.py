"""A study's [model] table."""

from typing import Annotated, Literal

from pydantic import Field

from wideattn.config.shapes import Proportions
from wideattn.model.settings.definition import ModelDefinition


class ModelConfig(ModelDefinition):
    """A model's settings, with those of where its weights come from and how it is run."""

    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A BERT, DistilBERT or RoBERTa to start from: a name on the Hugging Face hub, or a folder.

    XLM-RoBERTa works too. A folder needs `config.json`, `model.safetensors`, and `tokenizer.json`
    or `vocab.txt`; pickled weights are never read. The width, the sizes of heads and MLPs, the
    block and the tokeniser come from it, and other values are refused. `data.length` is at most,
    and by default, one less than its positions, since CLS takes one.
    """
    revision: Annotated[str, Field(min_length=1)] | None = None
    """The branch, tag or commit of model.pretrained on the hub; by default the latest commit.

    Each run records the commit. If the model has changed on the hub since a study began, set this
    to that commit.
    """
    sha256: str | None = None
    """The hash of model.pretrained's files. It is filled in, and other files are then refused."""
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
