"""A study's settings, each with its type, default and meaning. The defaults are the paper's."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wideattn.config.data import DataConfig
from wideattn.config.fields import MOST_LISTED, Length, Seed, WeightCount
from wideattn.config.model import ModelConfig
from wideattn.config.shapes import Proportions, Shape, factorisations
from wideattn.config.train import BUDGETS, SOURCE, TrainConfig
from wideattn.model.settings import attention as types
from wideattn.model.settings.blocks import ShapedConfig, block_traits
from wideattn.model.settings.section import (
    MOST_HEADS,
    Count,
    Depth,
    Positive,
    Rate,
    Section,
    Unused,
)

OF_SHAPES = ("shapes", "total_heads", "depths", "aspect_ratios")
"""The settings that say which shapes are compared. A study has one."""
OF_EQUAL_WEIGHTS = ("params", "total")
"""The values of `hold` that choose each shape's width."""
ROWS = ("outer_rows", "layer_rows")
"""In `Study.fitted`, the two counts that `Proportions` needs under hold = "total"."""


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if values.index(value) < index:
            raise ValueError(f"{value} is listed twice")
    return values


ShapeName = Annotated[str, AfterValidator(lambda text: str(Shape.parse(text)))]
_LIST = (
    Field(min_length=1, max_length=MOST_LISTED),
    BeforeValidator(_listed),
    AfterValidator(_distinct),
)


def _axis_size(size: int) -> int:
    if not 1 <= size <= 2**20 and size != -1:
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
    """Parts of the batch in a pipeline; by default up to four a stage.

    A pipeline of S stages and M micro-batches is idle for (S − 1) / (M + S − 1) of the time.
    """
    shapes: dict[ShapeName, dict[Axis, AxisSize]] = {}
    """Other sizes for single shapes, such as 6x8.pipeline = 2."""
    memory_gb: Positive | None = None
    """Memory that a run may use on one device; by default what the device reports.

    A plan for a GPU allows the 75% of its memory that JAX takes by default.
    """


class ProfileConfig(Section):
    enabled: bool = True
    """Measure latency and memory after training."""
    repeats: Annotated[int, Field(ge=3, le=10**6)] = 30
    """Timed calls of each program, at most. With budget_ms, inference at batch 1 gets 2,000."""
    seconds: Positive = 10.0
    """Stop repeating a measurement after this long, once it has 3 calls of each program."""
    device: Platform = "auto"
    """Where inference is measured, which should be where the model will be served.

    By default that is where runs train. But a classifier is exported for a CPU, so the times that
    it is chosen by, those at batch 1 and at the typical length, are a CPU's.
    """
    lengths: Annotated[list[Length], BeforeValidator(_listed), AfterValidator(_distinct)] = []
    """Measure at these input lengths too, beside data.length."""
    typical_length: Length | None = None
    """Measure inference at this length too. data.fit_length sets it to the inputs' mean."""
    peak_memory: bool = True
    """Measure each program's peak of memory.

    From Python that takes another process, and on an accelerator a fresh one for each program.
    """
    budget_ms: Positive | None = None
    """Recommend only a model whose 95th percentile of latency at batch 1 is within this.

    That is on inputs of the full `data.length`. Inference then gets at least 100 calls, and up to
    2,000 if `profile.seconds` allows, and the whole 95% interval of the percentile must be within
    the budget. The report calls the timings too noisy if the budget lies inside that interval, or
    if the median is within the budget and the percentile over twice the median: a model does the
    same work in every call, so such a tail comes from the machine.
    """


class CompareConfig(Section):
    reference: ShapeName | None = None
    """The shape that the others are compared with; by default the deepest."""
    metric: Literal["accuracy", "balanced_accuracy", "bits_per_byte"] = "accuracy"
    """Chooses checkpoints and rates, and decides the verdict.

    Balanced accuracy is the mean of the classes' accuracies. A finished run keeps the weights that
    it chose, so after a change the report says which runs chose by another metric.
    """
    margin: Rate = 0.01
    """Differences within this fraction, or this many bits, do not matter."""
    control: dict[str, Any] = {}
    """Swept keys and values. The other points are judged against that one, shape by shape.

    Pairs have one seed, and are alike in the other swept settings. Where equal weights give two
    blocks different shapes, those of one requested depth or aspect ratio are paired. The report
    names what it cannot pair, such as points that were scored on different examples.
    """


class Study(Section):
    name: str = "study"
    """Titles the report and names the default output folder; by default the file's name."""
    shapes: Annotated[list[ShapeName], *_LIST] | None = None
    """The shapes to compare, as layers x heads.

    Those of a pretrained language model are made from it, with an MLP in proportion to the heads,
    and its own shape is added as the reference.
    """
    total_heads: Annotated[int, Field(ge=1, le=MOST_HEADS)] | None = None
    """In place of shapes: every factorisation of this number."""
    depths: Annotated[list[Depth], *_LIST] | None = None
    """In place of shapes, at equal weights: layer counts, whose heads are chosen.

    Each depth gets about width / head size heads.
    """
    aspect_ratios: Annotated[list[Annotated[float, Field(ge=0.25, le=2**20)]], *_LIST] | None = None
    """In place of depths: values of width / layers, from which each size gets its depths.

    Each gives the whole number of layers that comes nearest.
    """
    hold: Literal["heads", "heads+mlp", "params", "total", "none"] = "heads"
    """Equal across shapes: layers x heads; layers x MLP size too; weights; or nothing.

    "total" counts every weight. "params" counts only the blocks' matrices, so that a wider shape
    has more in all, since its embeddings are larger.
    """
    parameters: WeightCount | None = None
    """At equal weights: their number, as `hold` counts them; by default the deepest shape's.

    Under "total" each shape comes within 1% of it, and under "params" within 5%. In tables a swept
    one is called `sweep.parameters`, since `parameters` is the measured size.
    """
    sizes: Annotated[list[WeightCount], *_LIST] | None = None
    """A ladder, in place of parameters: each of these in turn, by default under hold = "total"."""
    width_multiple: Annotated[int, Field(ge=2, le=2**20, multiple_of=2)] | None = None
    """At equal weights: the widths and MLP sizes that are chosen are multiples of this.

    The MLP makes up for what rounding does to the width. Under hold = "total", a divisor of it
    stands in where the weights would otherwise be off.
    """
    seeds: Annotated[list[Seed], *_LIST] = [0, 1, 2]
    """Each shape is trained once a seed. An interval needs two; three or more is better."""
    fitted: list[Annotated[list[str | int], Field(min_length=3, max_length=3)]] = []
    """Filled in: a model, a key and its value, where the data or the model itself decides."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    mesh: MeshConfig = MeshConfig()
    profile: ProfileConfig = ProfileConfig()
    compare: CompareConfig = CompareConfig()
    sweep: dict[str, Annotated[list[Any], *_LIST]] = {}
    """Keys and their values, crossed with shapes and seeds. A learning rate is tuned per shape.

    It may cover `hold`, `parameters` and any key of `data`, `model` and `train`, except the task
    and the pretrained checkpoint. A swept value gives the runs that setting it alone would give.
    Setting a swept key with `--set` ends the sweep over it. A sweep over a setting that has no
    effect is refused, or gets a warning if it matters at some points.
    """

    @property
    def grid(self) -> dict[str, list[Any]]:
        """All that is swept. A ladder is a sweep over `parameters`."""
        return {"parameters": self.sizes} | self.sweep if self.sizes else self.sweep

    @property
    def budget(self) -> int | None:
        """`parameters`, or a ladder's first size."""
        return self.sizes[0] if self.sizes else self.parameters

    @property
    def chooses_shapes(self) -> bool:
        """Whether the shapes follow from the size, and so may differ between points."""
        return bool(self.depths or self.aspect_ratios)

    @property
    def has_equal_weights(self) -> bool:
        return self.hold in OF_EQUAL_WEIGHTS

    @property
    def proportions(self) -> Proportions:
        rows = {str(key): int(value) for name, key, value in self.fitted if not name}
        return self.model.proportions._replace(**rows if self.hold == "total" else {})

    @property
    def is_unsized(self) -> bool:
        """It counts every weight, and loading has not yet found how large its embeddings are."""
        return self.hold == "total" and not self.proportions.outer_rows

    @property
    def family(self) -> list[Shape]:
        """The shapes, deepest first. A ladder has those of its first size."""
        if self.total_heads:
            return factorisations(self.total_heads)
        if self.chooses_shapes and self.budget:
            usual, ratios = self.proportions, self.aspect_ratios or ()
            depths = self.depths or {usual.layers_for(ratio, self.budget) for ratio in ratios}
            return [usual.shape_for(n, self.budget) for n in sorted(depths, reverse=True)]
        return sorted(map(Shape.parse, self.shapes or ()), reverse=True)

    @property
    def reference(self) -> Shape:
        return Shape.parse(self.compare.reference) if self.compare.reference else self.family[0]

    @property
    def counts_steps(self) -> bool:
        """Whether `train.steps` is the budget."""
        others = BUDGETS[1:]
        return not any(getattr(self.train, one) or f"train.{one}" in self.sweep for one in others)

    def unused(self) -> Unused:
        yield from (*self.model.unused(), *self.train.unused())
        if not self.has_equal_weights:
            yield "width_multiple", 'hold is neither "total" nor "params"'
        if self.mesh.pipeline == 1:
            yield "mesh.microbatches", "mesh.pipeline is 1"
        if self.train.heals:
            yield "profile.budget_ms", "a reshaped model is chosen by the time of a token"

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
        blocks = self.sweep.get("model.block", [self.model.block])
        shaping = self.model.shaped != ShapedConfig() or any("shaped." in k for k in self.sweep)
        if shaping and not any(block_traits(block).options for block in blocks):
            raise ValueError('the settings of model.shaped need model.block = "shaped"')
        return self

    @model_validator(mode="after")
    def _shapes_are_a_family(self) -> Self:
        given = [name for name in OF_SHAPES if getattr(self, name) is not None]
        if self.train.heals and not given:  # loading chooses them, by the source's
            return self
        if self.train.heals and given != ["shapes"]:
            raise ValueError(f'to reshape, give shapes such as ["24x9"], and not {given[-1]}')
        if len(given) != 1:
            raise ValueError(
                'set one of shapes, such as ["6x8", "1x48"], total_heads, depths and aspect_ratios'
            )
        if self.chooses_shapes and not self.budget:
            name = "depths" if self.depths else "aspect_ratios"
            raise ValueError(f'{name} needs hold = "total", and a budget: parameters = 1_000_000')
        if self.sizes and (self.parameters or {"parameters", "hold"} & self.sweep.keys()):
            raise ValueError("sizes takes the place of parameters, and of a sweep over it or hold")
        if self.budget and not self.has_equal_weights:
            name = "sizes" if self.sizes else "parameters"
            raise ValueError(
                f'{name} is a budget for hold = "total" or "params", not "{self.hold}"'
            )
        of_equal_heads = self.hold.startswith("heads")
        deepest = self.family[0]
        for shape in self.family:
            if of_equal_heads and shape.total_heads != deepest.total_heads:
                fitting = ", ".join(map(str, factorisations(deepest.total_heads)))
                raise ValueError(
                    f'shapes break hold = "{self.hold}": {deepest} has {deepest.total_heads} heads '
                    f"in all and {shape} has {shape.total_heads}. These would work: {fitting}"
                )
            self.model.check_shape(*shape)
        for name in self.mesh.shapes:
            if of_equal_heads and Shape.parse(name).total_heads != deepest.total_heads:
                raise ValueError(
                    f"mesh.shapes.{name} is not a shape of {deepest.total_heads} heads"
                )
        if self.reference not in self.family and not (self.is_unsized and self.chooses_shapes):
            raise ValueError(
                f"compare.reference = {self.reference} is not among the shapes: "
                + ", ".join(map(str, self.family))
            )
        return self

    @model_validator(mode="after")
    def _only_a_pretrained_model_is_reshaped(self) -> Self:
        steps = self.sweep.get("train.steps", [self.train.steps])
        if self.train.heals and not (self.model.pretrained and self.model.causal):
            raise ValueError(
                "to reshape, name a pretrained language model: "
                "--set model.pretrained=HuggingFaceTB/SmolLM2-135M"
            )
        if 0 in steps and not (self.model.pretrained and self.model.causal):
            raise ValueError("train.steps = 0 is for a pretrained language model")
        if SOURCE in self.sweep.get("train.teacher", ()):
            raise ValueError(f'train.teacher = "{SOURCE}" cannot be swept; use a study for each')
        return self

    @model_validator(mode="after")
    def _the_control_is_a_point(self) -> Self:
        for key, value in self.compare.control.items():
            if key == "train.learning_rate":
                raise ValueError("compare.control cannot be a learning rate, which is tuned")
            if value not in self.grid.get(key, ()) or len(self.grid[key]) < 2:
                raise ValueError(
                    f"compare.control has {key} = {value}, so the sweep must have that value and "
                    f"another: --set 'sweep.{key}=[{value}, ...]'"
                )
        return self

    @model_validator(mode="after")
    def _a_rate_can_be_searched(self) -> Self:
        if "auto" in self.sweep.get("train.learning_rate", ()):
            raise ValueError('a sweep of train.learning_rate takes numbers, and not "auto"')
        if self.train.learning_rate == "auto" and self.train.teacher_shape:
            raise ValueError(
                'train.learning_rate = "auto" needs a teacher that has finished; give its folder '
                "as train.teacher, or sweep the rate"
            )
        return self

    @model_validator(mode="after")
    def _completep_has_its_optimiser(self) -> Self:
        swept = {"model.parameterisation", "train.optimiser"} & self.sweep.keys()
        completep = self.model.parameterisation == "completep"
        if completep and self.train.optimiser not in ("adamw", "muon") and not swept:
            raise ValueError(
                f"CompleteP's rates are derived for AdamW and Muon, not {self.train.optimiser}; "
                "set model.parameterisation = standard"
            )
        return self
