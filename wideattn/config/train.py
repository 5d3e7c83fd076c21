"""The settings of training. The defaults are the wide-attention paper's."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wideattn.config.fields import OR_NONE, TokenCount
from wideattn.config.shapes import PATTERN, Shape
from wideattn.model.settings.section import (
    MOST_COUNT,
    Count,
    Positive,
    Rate,
    Section,
    Size,
    Unused,
    is_own,
    one_of_or_own,
)
from wideattn.system.errors import UserError

OPTIMISERS = ("adamw", "lion", "muon")
SOURCE = "source"
"""As a teacher: the pretrained language model that the shapes are made from."""
BUDGETS = ("steps", "epochs", "tokens", "tokens_per_parameter")
"""The settings that say how long a run trains. A study has one."""


class TrainConfig(Section):
    steps: Annotated[int, Field(ge=0, le=MOST_COUNT)] = 30_000
    """Optimiser steps. With 0, a pretrained language model is reshaped, and nothing trains."""
    epochs: Annotated[float, Field(gt=0, le=10**6)] | None = None
    """In place of steps. It caps warmup at a tenth of them, and eval_every at one epoch."""
    tokens: TokenCount | None = None
    """In place of steps, each of batch × data.length tokens. It caps warmup at a tenth of them."""
    tokens_per_parameter: Annotated[float, Field(gt=0, le=10**6)] | None = None
    """In place of steps: tokens for each weight, as `hold` counts them, and else in the blocks.

    So every shape of one size gets the same tokens. It caps warmup at a tenth of the steps.
    """
    equal: Literal["steps", "flops"] = "steps"
    """With "flops", the reference shape takes the steps, and the others as many FLOPs as it.

    Warm-up, validations and checkpoints stretch by the same factor. FLOPs are those of matrix
    products at `data.length`, so equal FLOPs are not equal time. An output folder then refuses a
    change of reference.
    """
    patience: Count | None = None
    """Stop after this many validations without a new best."""
    curriculum: bool = False
    """For a5: train on lengths 2, 4, 8 and so on up to data.length, for equal times.

    FLOPs and times are still given for the full length, and so are upper bounds.
    """
    class_weight: Literal["none", "balanced"] = "none"
    """With "balanced", every class weighs the same in the loss."""
    batch: Size = 32
    """Examples a step, over all devices."""
    group_lengths: bool = False
    """Put examples of similar length in one batch, which then needs less padding.

    The examples of 50 batches are sorted at a time, and the batches shuffled. They then hold other
    examples, so results change.
    """
    accumulate: Count = 1
    """Sum gradients over this many parts of the batch: less memory, the same result."""
    label_smoothing: Rate = 0.0
    """The share of a training target that is spread over all classes.

    The losses of validation and test are not smoothed.
    """
    denoise: Rate = 0.0
    """The share of tokens that are hidden in training, and predicted beside the label.

    Labels alone do not teach attention to look at neighbours, so a model of bytes never forms words
    (Amos et al., arXiv 2310.02980). A linear head predicts the hidden tokens, and the sum of the
    two losses is minimised. Training then computes every row, and scores the whole vocabulary at
    each, which is cheap for bytes and expensive for words. Inference hides nothing, and keeps the
    fast readout. It works with every task.
    """
    teacher: Annotated[Annotated[str, Field(min_length=1)] | None, OR_NONE] = None
    """Learn the logits of a shape of this study, or of a run's folder, and not the labels.

    "none" turns a preset's teacher off, or is the control of a sweep. For a pretrained language
    model, "source" is that model itself: it stays as it is, and the other shapes heal by the
    forward KL from it. A teacher cannot be combined with `train.denoise` or with
    `train.equal = "flops"`.
    """
    augment: Annotated[int, Field(ge=0, le=1000)] = 0
    """Made-up texts for the teacher to label, for each training text.

    `data.seed` fixes them. Four in ten are a span of the text, four in ten join its start to the
    end of another, and the rest have a quarter of their words replaced. In scripts without spaces,
    a letter counts as a word.
    """
    optimiser: Annotated[str, one_of_or_own("optimiser", OPTIMISERS, "my_module:make")] = "adamw"
    """One of adamw, lion and muon, or your own function of the rate, as "my_module:make".

    AdamW has ε = 1e-9. Lion moves every weight by the whole rate, and so needs a lower one. Muon
    orthogonalises each matrix of each layer on its own, scaled so that AdamW's rates suit it (arXiv
    2502.16982), and gives embeddings, norms, biases and the head to AdamW with Nesterov momentum.
    """
    beta1: Rate | None = None
    """The decay of momentum; by default 0.9, and for Muon's matrices 0.95."""
    beta2: Rate | None = None
    """The second decay; by default 0.98, and for Lion 0.99."""
    clip: Annotated[float, Field(ge=0)] = 0.0
    """Scale gradients down to at most this global norm; 0 leaves them alone."""
    learning_rate: Positive | Literal["auto"] = 5.59e-4
    """The peak rate; "auto" searches for each shape's own, on validation.

    Rates that are a factor of 2 apart are tried under the first seed, for two fifths of the steps,
    until the best has a worse one on each side. Under the schedule "wsd", the run goes on from
    the winning trial. `rates.csv` lists the trials.
    """
    rate_by_depth: Annotated[float, Field(ge=0, le=2)] = 0.0
    """Divide the rate by the number of layers to this power, since deep models need lower rates."""
    embedding_rate: Positive = 1.0
    """The rate of the table of tokens, as a multiple of the others'.

    Its weight decay grows likewise, except under CompleteP.
    """
    sparse_rows: Literal["auto"] | bool = "auto"
    """Update only the rows of a pretrained table that a batch uses; "auto" does above 65,536.

    A step's time then does not depend on the table's size. As in PyTorch's SparseAdam, a row's
    momentum and weight decay stand still between its uses, so rare tokens move less. It cannot be
    combined with n-grams or denoising. Checkpoints and exports hold the whole table.
    """
    head_rate: Positive = 1.0
    """The rate of the classifier, as a multiple of the others'."""
    warmup: Annotated[int, Field(ge=0, le=MOST_COUNT)] = 8000
    """Steps over which the rate rises linearly to its peak."""
    schedule: Literal["rsqrt", "cosine", "constant", "wsd"] = "rsqrt"
    """How the rate falls after the warm-up; "wsd" holds it, and lowers it over the last steps.

    That fall is linear (Hägele et al., arXiv 2405.18392).
    """
    decay_share: Annotated[float, Field(gt=0, le=0.9)] = 0.2
    """For "wsd": the share of the steps over which the rate falls."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    """Decoupled decay, on every parameter."""
    eval_every: Count = 200
    """Steps between validations; the best one chooses the weights that are tested."""
    checkpoint_every: Count = 1000
    """Steps between checkpoints.

    Spot TPUs promise no notice, so choose it by what you can afford to lose.
    """
    steps_per_call: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Steps that the device takes without the host; by default up to 32 on an accelerator."""

    @property
    def teacher_shape(self) -> Shape | None:
        """None if the teacher is a run's folder, or there is none."""
        return (
            Shape.parse(self.teacher) if self.teacher and PATTERN.fullmatch(self.teacher) else None
        )

    @property
    def heals(self) -> bool:
        return self.teacher == SOURCE

    @property
    def decay_steps(self) -> int:
        """The last steps, in which "wsd" lowers the rate."""
        return int(self.decay_share * self.steps)

    def in_steps(self, examples: int) -> Self:
        """These settings with epochs turned into steps, for a training set of this size."""
        if self.epochs is None:
            return self
        eval_every = min(self.eval_every, math.ceil(examples / self.batch))
        return self._taking(self.epochs * examples).model_copy(update={"eval_every": eval_every})

    def at_length(self, length: int) -> Self:
        """These settings with tokens turned into steps, for examples of this length."""
        return self._taking(self.tokens / length) if self.tokens else self

    def _taking(self, examples: float) -> Self:
        if (steps := math.ceil(examples / self.batch)) > MOST_COUNT:
            raise UserError(
                f"That budget is {steps:.3g} steps, and the limit is {MOST_COUNT:,}. Lower it, or "
                "raise train.batch."
            )
        return self.model_copy(update={"steps": steps, "warmup": min(self.warmup, steps // 10)})

    def stretched(self, factor: float) -> Self:
        """These settings with more or fewer steps, but the same schedule and validations."""
        counts = ("steps", "eval_every", "checkpoint_every")
        changes = {name: max(round(getattr(self, name) * factor), 1) for name in counts}
        return self.model_copy(update=changes | {"warmup": round(self.warmup * factor)})

    def unused(self) -> Unused:
        if is_own(self.optimiser):
            for name in ("beta1", "beta2", "weight_decay"):
                yield f"train.{name}", "your own optimiser is given only the learning rate"
        if self.denoise:
            yield "train.sparse_rows", "denoising needs the whole table"
        if self.teacher:
            yield "train.label_smoothing", "a student learns its teacher's logits"
        if self.heals or not self.teacher:
            for key in ("train.augment", "data.extra_texts"):
                yield key, "no classifier has a train.teacher"

    def check_teacher(self, task: str, classifies_texts: bool) -> None:
        if self.teacher and not (classifies_texts or self.heals):
            raise UserError(f"train.teacher is for a classifier of texts, and {task} trains none.")
        if self.teacher and (self.denoise or self.equal == "flops"):
            raise UserError(
                'train.teacher cannot be combined with train.denoise, or equal = "flops".'
            )

    @model_validator(mode="after")
    def _parts_are_equal(self) -> Self:
        if self.batch % self.accumulate:
            raise ValueError(
                f"train.accumulate = {self.accumulate} must divide train.batch = {self.batch}"
            )
        return self
