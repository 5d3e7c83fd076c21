"""The weights that a reshaped run starts from: those of the method that is best on validation.

What is finished is kept in the study's folder, a layer at a time, and serves every seed and rate.
"""

import io
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from etils import epath

from wideattn.config.sweep import Run
from wideattn.data.dataset import Corpus, Dataset
from wideattn.data.examples import Split
from wideattn.hf import language_config
from wideattn.hf.language_weights import LanguageWeights, stacked
from wideattn.inference import evaluation
from wideattn.language.reshaping import groups, survey, writing
from wideattn.language.reshaping.branches import Layer, units_of
from wideattn.language.reshaping.groups import Group
from wideattn.language.reshaping.refitting import Refitter
from wideattn.language.reshaping.streams import Streamer
from wideattn.language.reshaping.survey import Survey
from wideattn.model.weights import Weights, is_stacked
from wideattn.parallel import hosts, stopping
from wideattn.results.reshaping import PLAIN
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system import allocator
from wideattn.system.console import progress, say
from wideattn.system.hashing import digest
from wideattn.training.loop import Start
from wideattn.training.programs import Programs

# Of each kind of text, so that the sample follows the model and not the corpus.
_TOKENS_A_NEURON = 16
_FOLDER = "reshaped"
_SURVEYED_TOKENS = 2048


def start_of(
    run: Run, programs: Programs, data: Dataset, study: StudyFolder
) -> tuple[Start | None, dict[str, Any]]:
    """The start of a run that is reshaped, and what its result is to say of that."""
    if not programs.spec.is_reshaped:
        return None, {}
    assert isinstance(data, Corpus)
    key = digest(data.fingerprint, run.study.model.sha256, programs.architecture.dtype)
    work = _Reshaping(programs, data, study.path / _FOLDER / key)
    with ExitStack() as held:  # another process may be making the same
        hosts.on_main(partial(held.enter_context, storage.locked(work.folder, wait=True)))
        made = work.kept(f"{run.shape}/chosen.json", work.chosen)
    start = Start(partial(work.weights, made["method"]), made["validation"][made["method"]])
    return start, {"reshaping": made, "layers": work.survey.by_layer()}


def forget(runs: Sequence[Run], afresh: Collection[str], study: StudyFolder) -> None:
    """Removes the fit of each shape whose runs are all to be made afresh."""
    for shape in {run.shape for run in runs}:
        if all(run.name in afresh for run in runs if run.shape == shape):
            for folder in study.path.glob(f"{_FOLDER}/*/{shape}"):
                storage.remove(folder)


class _Reshaping:
    def __init__(self, programs: Programs, data: Corpus, folder: epath.Path) -> None:
        spec = programs.spec
        assert spec.checkpoint and spec.source
        self.programs, self.data, self.folder = programs, data, folder
        self.shape, self.sizes, self.units = spec.shape, spec.source, units_of(spec.architecture)
        self.source = LanguageWeights(language_config.read(spec.checkpoint))
        self.streamer = Streamer(spec.source, list(programs.layout.mesh.devices.flat))

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        file = self.folder / name
        found = hosts.on_main(lambda: storage.read_json(file) if file.exists() else None)
        if found is None:
            found = compute()
            hosts.on_main(lambda: storage.write_json(file, found))
        return found

    @cached_property
    def survey(self) -> Survey:
        def measured() -> dict[str, Any]:
            windows = self.data.train.sample(max(_SURVEYED_TOKENS, self.sizes.length))
            return survey.of(self.streamer, self.source, self.sizes.layers, windows)._asdict()

        return Survey(**self.kept("survey.json", measured))

    @cached_property
    def methods(self) -> dict[str, list[Group]]:
        return groups.by_method(self.survey, self.shape, self.sizes.heads)

    def sample(self) -> writing.Windows:
        """As much of the source's own text as of the user's, or the fit would suit only that."""
        count = math.ceil(_TOKENS_A_NEURON * self.sizes.mlp_dim / self.sizes.length)
        given = self.data.train.sample(count * self.sizes.length)["tokens"]
        write = partial(writing.own_text, self.programs, self.data, 2 * count - len(given))
        return np.concatenate([given, self.kept("own-text.json", lambda: write().tolist())])

    def chosen(self) -> dict[str, Any]:
        validation = {}
        for method in self.methods:
            scored = partial(self._made_and_scored, method)
            validation[method] = self.kept(f"{self.shape}/{method}.json", scored)
            say(f"{self.shape}, {method}: validation loss {validation[method]['loss']:.3f}")
        # Plain dropping fills a wider layer with zeros, which no gradient would ever move.
        is_wider = self.shape.heads > self.sizes.heads
        candidates = [method for method in validation if method != PLAIN or not is_wider]
        best = min(candidates, key=lambda method: validation[method]["loss"])
        test = {
            method: self._scores(method, self.data.test) for method in dict.fromkeys([PLAIN, best])
        }
        for method in self.methods.keys() - {best}:
            hosts.on_main(partial(storage.remove, self._home(method)))
        replaced = [list(group.replaces) for group in self.methods[best]]
        return {"method": best, "groups": replaced, "validation": validation, "test": test}

    def _made_and_scored(self, method: str) -> dict[str, float]:
        if method != PLAIN:
            self._fit(method)
        return self._scores(method, self.data.validation)

    def _scores(self, method: str, split: Split) -> dict[str, float]:
        inference, metric = self.programs.inference, self.programs.spec.metric
        allocator.release_freed_memory()
        scores = evaluation.score(inference, self.weights(method), split, metric).scores
        allocator.release_freed_memory()
        return scores

    def _home(self, method: str) -> epath.Path:
        return self.folder / str(self.shape) / method.replace(" ", "-")

    def _layer(self, index: int) -> Layer:
        return Layer.of(self.source.layer(index))

    def _unchanged(self, method: str) -> int:
        """The first layers, which are the source's own."""
        is_same = [group.is_one_layer for group in self.methods[method]]
        return [*is_same, False].index(False) if self.shape.heads == self.sizes.heads else 0

    def _fit(self, method: str) -> None:
        embedded = self.streamer.embedded(self.source, self.sample())
        refitter = Refitter(self.streamer, self._layer, embedded)
        del embedded
        with progress(f"{self.shape}, {method}: layers", self.shape.layers) as update:
            for index, group in enumerate(self.methods[method]):
                stopping.check_hosts()
                file = self._home(method) / f"{index}.npz"
                if index < self._unchanged(method):
                    refitter.pass_unchanged(group)
                elif hosts.on_main(file.exists):
                    with storage.reading(file) as stream:
                        refitter.pass_finished(group, Layer.of(dict(np.load(stream))))
                else:
                    content = io.BytesIO()
                    np.savez(content, **refitter.fitted(group, self.units).arrays())
                    hosts.on_main(partial(storage.write, file, content.getvalue()))
                # Each layer's arrays have other sizes, and would seldom fit the holes of the last.
                allocator.release_freed_memory()
                update(index + 1)

    def weights(self, method: str) -> Weights:
        """On the run's mesh. A host reads one layer's matrix at a time."""
        like, unchanged = self.programs.abstract_weights, self._unchanged(method)

        def of_layer(name: str, index: int) -> np.ndarray:
            if method == PLAIN or index < unchanged:
                own = self.source.of_layer(name, self.methods[method][index].replaces[0])
                return _resized(own, like[name].shape[1:])
            with storage.reading(self._home(method) / f"{index}.npz") as file:
                return np.load(file)[name.removeprefix("blocks.")]

        weights = self.source.placed({name: x for name, x in like.items() if not is_stacked(name)})
        for name, x in like.items():
            if is_stacked(name):
                shard = partial(stacked, partial(of_layer, name), x.shape, x.dtype)
                weights[name] = jax.make_array_from_callback(x.shape, x.sharding, shard)
        return weights


def _resized(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """With its first heads and neurons, and zeros for those that it lacks."""
    x = x[tuple(map(slice, shape))]
    return np.pad(x, [(0, size - own) for size, own in zip(shape, x.shape, strict=True)])
