"""Every setting, with its type, default and meaning. The defaults are the paper's."""

import codecs
import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wideattn.config import attention as types
from wideattn.config.section import Count, Positive, Section
from wideattn.shapes import Shape, factorisations


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"{value} is listed twice")
    return values


def _delimiter(text: str) -> str:
    one = "\t" if text in ("tab", "\\t") else text
    if len(one) != 1 or one in ' "\r\n':
        raise ValueError('it must be one character, such as ";", or the word tab')
    return one


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError('it is not a text encoding, such as "cp1252"') from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


# `--set data.label_column=2024` is a TOML integer.
Name = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) is int else v)
]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Length = Annotated[int, Field(ge=1, le=65_536)]
Rate = Annotated[float, Field(ge=0, lt=1)]
# TOML has no null, so a word lifts a cap that a preset has set.
Cap = Annotated[Count | None, BeforeValidator(lambda value: None if value == "all" else value)]
ShapeName = Annotated[str, AfterValidator(lambda text: str(Shape.parse(text)))]
_LIST = (Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct))


class DataConfig(Section):
    task: Literal[
        "imdb-byte", "imdb-word", "imdb-pairs", "listops", "matching", "image", "pathfinder", "text"
    ] = "imdb-byte"
    """What to learn."""
    path: Name | None = None
    """A local archive or folder; without it the data is downloaded or generated."""
    length: Length = 1000
    """Tokens in an input, before CLS; longer inputs keep their start."""
    train_examples: Cap = None
    """Train on a seeded sample of this size, or on "all"."""
    eval_examples: Cap = None
    """Likewise for the validation set and for the test set."""
    seed: Seed = 0
    """Fixes generated data, the validation split and samples, for all runs alike."""
    tokens: Literal["byte", "word"] = "byte"
    """For text and imdb-pairs: what a token is."""
    vocabulary: Annotated[int, Field(ge=3, le=65_535)] = 20_000
    """For words: keep the commonest of the training split, up to this many ids."""
    text_column: Name = "text"
    """For text: the column with the text, in any letter case."""
    label_column: Name = "label"
    """For text: the column with the label."""
    pair_column: Name | None = None
    """For text: a second text, to classify pairs."""
    group_column: Name | None = None
    """For text: rows that share its value stay in one split."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8-sig"
    """For text: of the files. The default is UTF-8, with or without a byte-order mark."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """For text: between fields; by default the header's , ; | or tab."""
    quoted: bool = True
    """For text: false if a quotation mark is always part of the text, as in some TSV files."""
    skip_lines: Annotated[int, Field(ge=0)] = 0
    """For text: lines above the header, such as a title."""
    bad_rows: Literal["refuse", "skip"] = "refuse"
    """For text: on an empty text, a missing label, or a label that train lacks."""
    side: Count = 32
    """For pathfinder: the release's image size; 128 is Path-X."""
    level: Name = "curv_contour_length_14"
    """For pathfinder: or curv_contour_length_9, or curv_baseline."""
    shrink: Count = 1
    """For image and pathfinder: average squares of this side into one pixel."""


class ModelConfig(Section):
    attention: types.AttentionName = "softmax"
    """A built-in type, or your own as "my_module:MyAttention"."""
    width: Annotated[int, Field(ge=2, multiple_of=2)] = 512
    """Size of the residual stream."""
    head_dim: Count = 64
    """Size of one head, whatever the number of heads."""
    mlp_dim: Count = 2048
    """Hidden size of a block's MLP; under hold = "heads+mlp", of the deepest shape's."""
    classifier_dim: Count | None = None
    """Hidden size of the classifier, the same for all shapes; by default mlp_dim."""
    pool: Literal["cls", "mean"] = "cls"
    """Classify from the CLS position, or from the mean of all that are not padding."""
    causal: bool = False
    """A position attends only to itself and earlier ones."""
    scale_embeddings: bool = False
    """Multiply token embeddings by sqrt(width), so that they outweigh the positions."""
    dropout: Rate = 0.1
    """Dropout on the embeddings, in the MLP and on both residual branches."""
    attention_dropout: Rate = 0.1
    """Dropout on attention weights."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Compute type; "auto" is bfloat16 on GPU and TPU. Parameters stay float32."""
    fast_readout: bool = True
    """With CLS pooling, compute only the row of the last layer that is read. Exact."""
    kernel: Literal["auto", "blocked", "cudnn", "splash"] = "auto"
    """Of softmax attention; "auto" is cuDNN on a GPU and splash on a TPU wherever they can run."""
    remat: bool = False
    """Recompute each layer in the backward pass: less memory, and a third more work."""
    local: types.Local = types.Local()
    sparse: types.Sparse = types.Sparse()
    longformer: types.Longformer = types.Longformer()
    bigbird: types.BigBird = types.BigBird()
    linformer: types.Linformer = types.Linformer()
    performer: types.Performer = types.Performer()
    sinkhorn: types.Sinkhorn = types.Sinkhorn()
    synthesizer: types.Synthesizer = types.Synthesizer()
    reformer: types.Reformer = types.Reformer()

    @model_validator(mode="after")
    def _causality_is_possible(self) -> Self:
        if self.causal and self.attention in types.NAMES and self.attention not in types.CAUSAL:
            raise ValueError(
                f"{self.attention} attention cannot be causal; with model.causal, "
                f"model.attention can be {', '.join(types.CAUSAL)}"
            )
        if self.causal and self.pool == "cls":
            raise ValueError(
                "with model.causal, CLS comes first and sees no token; set model.pool = mean"
            )
        return self


class TrainConfig(Section):
    steps: Count = 30_000
    """Optimiser steps."""
    epochs: Positive | None = None
    """In place of steps. It caps warmup at a tenth of them, and eval_every at one epoch."""
    patience: Count | None = None
    """Stop after this many validations without a new best."""
    class_weight: Literal["none", "balanced"] = "none"
    """With "balanced", every class weighs the same in the loss."""
    batch: Count = 32
    """Examples a step, over all devices."""
    accumulate: Count = 1
    """Sum gradients over this many parts of the batch: less memory, the same result."""
    learning_rate: Positive = 5.59e-4
    """AdamW's peak rate."""
    warmup: Annotated[int, Field(ge=0)] = 8000
    """Steps over which the rate rises linearly to its peak."""
    schedule: Literal["rsqrt", "cosine", "constant"] = "rsqrt"
    """How the rate falls after the warm-up."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    """AdamW's decay, on every parameter."""
    eval_every: Count = 200
    """Steps between validations; the best one chooses the weights that are tested."""
    checkpoint_every: Count = 1000
    """Steps between checkpoints."""
    steps_per_call: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Steps that the device takes without the host; by default up to 32 on an accelerator."""

    def in_steps(self, examples: int) -> Self:
        """With a budget in epochs turned into steps, for a training set of this size."""
        if self.epochs is None:
            return self
        steps = math.ceil(self.epochs * examples / self.batch)
        eval_every = min(self.eval_every, math.ceil(examples / self.batch))
        warmup = min(self.warmup, steps // 10)
        return self.model_copy(update={"steps": steps, "warmup": warmup, "eval_every": eval_every})

    @model_validator(mode="after")
    def _parts_are_equal(self) -> Self:
        if self.batch % self.accumulate:
            raise ValueError(
                f"train.accumulate = {self.accumulate} must divide train.batch = {self.batch}"
            )
        return self


def _axis_size(size: int) -> int:
    if size < 1 and size != -1:
        raise ValueError("must be a number of devices, or -1 for all that remain")
    return size


AxisSize = Annotated[int, AfterValidator(_axis_size)]


Axis = Literal["data", "fsdp", "tensor", "pipeline"]


Platform = Literal["auto", "cpu", "gpu", "tpu"]


class MeshConfig(Section):
    platform: Platform = "auto"
    """Name one to fail at once if it is absent."""
    data: AxisSize = -1
    """Devices that split the batch; -1 takes all that remain."""
    fsdp: AxisSize = 1
    """Devices that split parameters and optimiser state, and the batch too."""
    tensor: AxisSize = 1
    """Devices that split each layer's heads and MLP."""
    pipeline: AxisSize = 1
    """Stages that split the layers."""
    microbatches: Count | None = None
    """Parts of the batch in a pipeline; by default up to four a stage."""
    shapes: dict[ShapeName, dict[Axis, AxisSize]] = {}
    """Other sizes for single shapes, such as 6x8.pipeline = 2."""
    memory_gb: Positive | None = None
    """Memory that a run may use on one device; by default what the device reports."""


class ProfileConfig(Section):
    enabled: bool = True
    """Measure latency and memory after training."""
    repeats: Annotated[int, Field(ge=3)] = 30
    """Timed calls of each program, at most."""
    seconds: Positive = 10.0
    """Stop repeating a measurement after this long, once it has 3 calls of each program."""
    device: Platform = "auto"
    """Where inference is measured, such as "cpu" to serve on one; by default where runs train."""
    lengths: Annotated[list[Length], BeforeValidator(_listed), AfterValidator(_distinct)] = []
    """Measure at these input lengths too, beside data.length."""
    peak_memory: bool = True
    """Measure each program's peak of memory in a fresh process, which takes seconds."""
    budget_ms: Positive | None = None
    """The verdict names the best shape whose 95th percentile at batch 1 is within this."""


class CompareConfig(Section):
    reference: ShapeName | None = None
    """The shape that the others are compared with; by default the deepest."""
    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    """Chooses checkpoints and rates, and decides the verdict. The second is the mean recall."""
    margin: Rate = 0.01
    """Differences within this fraction do not matter."""


class Study(Section):
    name: str = "study"
    """Titles the report and names the default output folder; by default the file's name."""
    shapes: Annotated[list[ShapeName], *_LIST] | None = None
    """The shapes to compare, as layers x heads."""
    total_heads: Annotated[int, Field(ge=1, le=4096)] | None = None
    """In place of shapes: every factorisation of this number."""
    hold: Literal["heads", "heads+mlp"] = "heads"
    """What is equal across shapes: layers x heads, or layers x MLP size as well."""
    seeds: Annotated[list[Seed], *_LIST] = [0, 1, 2]
    """Each shape is trained once a seed. An interval needs two; three or more is better."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    mesh: MeshConfig = MeshConfig()
    profile: ProfileConfig = ProfileConfig()
    compare: CompareConfig = CompareConfig()
    sweep: dict[str, Annotated[list[Any], *_LIST]] = {}
    """Keys and their values, crossed with shapes and seeds. A learning rate is tuned per shape."""

    @property
    def family(self) -> list[Shape]:
        """The shapes, deepest first."""
        if self.total_heads:
            return factorisations(self.total_heads)
        return sorted(map(Shape.parse, self.shapes or ()), reverse=True)

    @property
    def reference(self) -> Shape:
        return Shape.parse(self.compare.reference) if self.compare.reference else self.family[0]

    @model_validator(mode="after")
    def _options_are_of_a_type_in_use(self) -> Self:
        used = self.sweep.get("model.attention", [self.model.attention])
        changed = self.model.model_dump(exclude_defaults=True)
        keys = [f"model.{name}.{key}" for name in types.NAMES for key in changed.get(name, ())]
        for key in (*keys, *self.sweep):
            if (owner := types.owner_of(key)) and owner not in used:
                raise ValueError(
                    f"{key} is an option of {owner} attention, and model.attention is "
                    + ", ".join(map(str, used))
                )
        return self

    @model_validator(mode="after")
    def _shapes_are_a_family(self) -> Self:
        if (self.shapes is None) == (self.total_heads is None):
            raise ValueError('set one of shapes, such as ["6x8", "1x48"], and total_heads')
        deepest = self.family[0]
        for shape in self.family:
            if shape.total_heads != deepest.total_heads:
                fitting = ", ".join(map(str, factorisations(deepest.total_heads)))
                raise ValueError(
                    f'shapes break hold = "{self.hold}": {deepest} has {deepest.total_heads} heads '
                    f"in all and {shape} has {shape.total_heads}. These would work: {fitting}"
                )
        for name in self.mesh.shapes:
            if Shape.parse(name).total_heads != deepest.total_heads:
                raise ValueError(
                    f"mesh.shapes.{name} is not a shape of {deepest.total_heads} heads"
                )
        if self.reference not in self.family:
            raise ValueError(
                f"compare.reference = {self.reference} is not among the shapes: "
                + ", ".join(map(str, self.family))
            )
        return self
