"""One program of a profile, ready to be called on random full-length inputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from wideattn.config.schema import Study
from wideattn.config.sweep import Run
from wideattn.data.examples import Batch
from wideattn.data.task import Target
from wideattn.data.tasks import target_of
from wideattn.model import counts
from wideattn.model.architecture import Architecture
from wideattn.model.decoding import Sampling, has_cache
from wideattn.parallel import mesh
from wideattn.parallel.sharded import Program
from wideattn.parallel.sizes import Machine
from wideattn.training.programs import Programs
from wideattn.training.spec import resolve

_SERVING_BATCHES = (1, 32)


class Case(NamedTuple):
    """A row of a profile. It is known without touching a device."""

    run: Run
    mode: str
    batch: int
    length: int
    fast: bool
    trained_on: Machine | None = None
    """By default this one."""

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def decodes(self) -> bool:
        return self.mode == "decode"

    @property
    def _trained_on(self) -> Machine:
        return self.trained_on or Machine.of(mesh.devices_of(self.run.study.mesh.platform))

    @property
    def platform(self) -> str:
        asked = self.run.study.profile.device
        if self.training:
            return self._trained_on.platform
        if asked != "auto":
            return asked
        return "cpu" if self._is_as_shipped else self._trained_on.platform

    @property
    def is_elsewhere(self) -> bool:
        return self.platform != self._trained_on.platform

    @property
    def _is_as_shipped(self) -> bool:
        """It is a classifier, which is exported for a CPU, at a size that it is chosen by."""
        study = self.run.study
        is_served = self.batch == 1 or self.length == study.profile.typical_length
        return is_served and study.model.pool != "none"

    def programs(self) -> Programs:
        run = self.run.changed(train={"epochs": None})  # since a profile needs no data
        devices = mesh.devices_of(self.platform)[: self._trained_on.devices]
        if self.is_elsewhere:  # a kernel or a precision that was named is for the other platform
            run = run.changed(model={"kernel": "auto", "dtype": "auto"})
        serving = not self.training and (self.batch == 1 or self.batch != run.study.train.batch)
        if self.is_elsewhere or serving:
            run, devices = run.for_inference(), [mesh.own_device(self.platform)]
        spec = resolve(run, Machine.of(devices))
        changes = {"fast_readout": self.fast, "length": self.length}
        return Programs(
            replace(spec, architecture=spec.architecture.model_copy(update=changes)), devices
        )

    def program(self, programs: Programs) -> Program:
        if self.decodes:
            cached = has_cache(programs.architecture)
            return programs.decoding.writing(self.batch, self.length, cached)
        if self.training:
            return programs.training.step(self.length)
        return programs.inference.logits(self.batch, self.length)

    def flops(self, config: Architecture) -> int:
        if self.decodes:
            return self.batch * counts.token_flops(config)
        return (counts.step_flops if self.training else counts.inference_flops)(config, self.batch)


def cases(
    runs: list[Run], study: Study, trained_on: Machine, both_readouts: bool = True
) -> list[list[Case]]:
    """The cases of the shapes at one sweep point, in groups that are timed together."""
    batch, length = runs[0].study.train.batch, runs[0].study.data.positions
    kinds = dict.fromkeys([("inference", 1), ("inference", batch), ("training", batch)])
    sizes = [(n, *kind) for n in (length, *sorted(study.profile.lengths)) for kind in kinds]
    if typical := study.profile.typical_length:
        sizes += [(min(typical, length), "inference", size) for size in _SERVING_BATCHES]
    if target_of(runs[0].study.data) in (Target.NEXT_TOKEN, Target.CHAIN):
        sizes += [(n, "decode", size) for n, mode, size in sizes if mode == "inference"]
    if study.train.heals:  # the rest would take minutes, and decide nothing
        sizes = [one for one in sizes if one[1:] == ("decode", 1)]
    return [
        [
            Case(run, mode, size, n, fast, trained_on)
            for run in runs
            for fast in _readouts(run, mode, size, both_readouts)
        ]
        for n, mode, size in dict.fromkeys(sizes)
    ]


def _readouts(run: Run, mode: str, batch: int, both: bool) -> list[bool]:
    """Whether each is the fast one. Unless both are wanted, it is the one that the run uses."""
    if not _has_fast(run, mode, batch):
        return [False]
    return [True, False] if both else [run.study.model.fast_readout]


def _has_fast(run: Run, mode: str, batch: int) -> bool:
    study = run.study
    if study.model.pool != "cls" or (mode == "training" and study.train.denoise):
        return False
    return study.mesh.pipeline == 1 or (mode, batch) == ("inference", 1)


def random_batch(programs: Programs, size: int) -> Batch:
    config, rng = programs.architecture, np.random.default_rng(0)
    like = programs.training.abstract_batch(size, config.length)
    whole = {name: np.ones(x.shape, x.dtype) for name, x in like.items()}
    for name, low, end in (("tokens", 1, config.vocabulary), ("targets", 0, config.classes)):
        whole[name] = rng.integers(low, end, like[name].shape, like[name].dtype)
    own = programs.layout.own_rows(size)
    return programs.layout.put({name: x[own] for name, x in whole.items()}, size)


_TOKENS_A_CALL = 32


class DecodingCalls(NamedTuple):
    first_token: Callable[[], Any]
    """Reads a full-length prompt, and writes one token."""
    next_tokens: Callable[[], Any]
    """Writes `tokens_a_call` more, each against a full cache."""


def tokens_a_call(config: Architecture) -> int:
    """The tokens that a timed call writes: enough that the call's own cost hardly counts."""
    return min(_TOKENS_A_CALL, config.length) if has_cache(config) else 1


def reading(programs: Programs, batch: int) -> Program:
    config = programs.architecture
    return programs.decoding.reading(batch, config.length, config.length, has_cache(config))


def _zeros(like: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), like)


def decoding_calls(programs: Programs, prompts: Int[Array, "batch length"]) -> DecodingCalls:
    config, (batch, length) = programs.architecture, prompts.shape
    cached, count = has_cache(config), np.int32(tokens_a_call(config))
    write = programs.decoding.writing(batch, length, cached)
    greedy = Sampling(np.float32(0), np.zeros(batch, np.uint32), np.zeros(batch, np.int32))
    # A step reads the whole cache, so its cost depends neither on the position nor on the values.
    like = programs.decoding.abstract_text(batch, length, cached)
    weights, text = _zeros((programs.abstract_weights, like))

    def first_token() -> Any:
        read = reading(programs, batch)(weights, prompts)
        return write(weights, read, np.int32(1), greedy)[1]

    def next_tokens() -> Any:
        nonlocal text
        text, tokens = write(weights, text, count, greedy)
        return tokens

    return DecodingCalls(first_token, next_tokens)


def prepared(case: Case, programs: Programs, initialise: bool = True) -> Callable[[], Any]:
    """The call to time. Without `initialise` the weights are zeros, and nothing else is held."""
    program, batch = case.program(programs).compile(), random_batch(programs, case.batch)
    if case.decodes:
        return decoding_calls(programs, batch["tokens"]).next_tokens
    training, inference = programs.training, programs.inference
    if initialise:
        held: Any = training.initial(np.int32(0))
        held = held if case.training else inference.freeze(held.weights)
    else:
        held = _zeros(training.abstract_state if case.training else inference.abstract_frozen)
    jax.block_until_ready(held)
    if not case.training:
        return lambda: program(held, batch["tokens"])
    scalars = training.scalars(0, 1e-6)

    def step() -> Any:
        nonlocal held
        held, _ = program(held, batch, *scalars)
        return held

    return step
