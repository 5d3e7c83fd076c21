"""Scoring many finished models on test sets or on other data, and comparing them there."""

import glob
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.config.keys import Settings, validate
from wideattn.data.corpus import overlap
from wideattn.data.corpus.files import named_files
from wideattn.data.dataset import Dataset
from wideattn.data.readers import archives, records
from wideattn.data.task import Target
from wideattn.data.tasks import target_of
from wideattn.inference import probes
from wideattn.language import models, scoring, test_sets
from wideattn.language.likelihood import Likelihood
from wideattn.language.test_sets import TestSet
from wideattn.parallel import hosts, mesh
from wideattn.report import publish
from wideattn.store import storage
from wideattn.store.run_folder import RunFolder
from wideattn.store.scored import PROBES, Model, Scored, Test
from wideattn.store.study_folder import StudyFolder
from wideattn.study import sources
from wideattn.study.sources import Sources
from wideattn.system.console import say, warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest
from wideattn.trained import evaluate as one_run
from wideattn.trained import files
from wideattn.trained.run import TrainedRun

_OF_READING = [f"data.{name}" for name in (*records.FORMAT_OPTIONS, "bad_rows", "path")]


def evaluate(
    given: Sequence[str],
    tests: Sequence[str],
    file: str | None,
    out: str | None,
    overrides: Settings,
) -> None:
    """Scores what has not been scored, and writes and shows the comparison."""
    folder, is_its_own = _out(given, out)
    sets = hosts.on_each(lambda: test_sets.read(tests, _reading(overrides))) if tests else []
    found, scored = hosts.on_each(lambda: sources.found(given)), Scored(folder)
    hosts.on_main(lambda: publish.check_can_report_tests(StudyFolder(folder), is_its_own))
    keys = [one.test.key for one in sets]
    if file:
        keys.append(_on_file(found, file, scored, overrides))
    else:
        _OnTests(sets, scored, overrides.get("data.path")).score(found)
    if is_its_own:
        hosts.on_main(lambda: publish.report(StudyFolder(folder)))
    else:
        hosts.on_main(lambda: publish.report_tests(found.groups, keys, StudyFolder(folder)))


def _out(given: Sequence[str], out: str | None) -> tuple[epath.Path, bool]:
    """The output folder, and whether it is that of the one study that is scored."""
    is_one_study = len(given) == 1 and sources.is_study(given[0])
    folder = storage.path_of(out or (given[0] if is_one_study else "results/tests"))
    is_its_own = storage.absolute(folder) == storage.absolute(storage.path_of(given[0]))
    if sources.is_study(str(folder)) and not (is_one_study and is_its_own):
        raise UserError(f"{folder} is a study's own folder. Choose another --out.")
    return folder, is_one_study and is_its_own


def _reading(overrides: Settings) -> DataConfig:
    if wrong := [key for key in overrides if key not in _OF_READING]:
        raise UserError(f"With --tests, --set takes {', '.join(_OF_READING)}, and not {wrong[0]}.")
    return validate({"shapes": ["1x1"]} | overrides).data


class _OnTests:
    def __init__(self, sets: list[TestSet], scored: Scored, moved_to: str | None) -> None:
        """`moved_to` is where the runs' corpus is now."""
        self._sets, self._scored, self._moved_to = sets, scored, moved_to
        self._programs: dict[Any, Likelihood] = {}
        self._corpora: dict[str | None, Dataset] = {}

    def score(self, found: Sources) -> None:
        for model, home in found.homes.items():
            left, devices = self._missing(model.key), mesh.devices_of("auto")
            if isinstance(home, RunFolder):
                unchecked = self._missing(str(model.corpus))
                if left or unchecked:
                    run = TrainedRun(home, devices)
                    opened = models.of_run(run)
                    self._with_its_corpus(model, run, unchecked)
                    self._score(model, opened, left)
            elif left:
                self._score(model, models.of_checkpoint(model.name, home, devices), left)
            say(f"{model.name}: {'scored' if left else 'scored earlier'}")
        for one in self._sets:
            hosts.on_main(partial(self._scored.add, one.test))

    def _missing(self, owner: str) -> list[TestSet]:
        kept = hosts.on_main(
            lambda: [bool(self._scored.get(owner, s.test.key)) for s in self._sets]
        )
        return [one for one, is_kept in zip(self._sets, kept, strict=True) if not is_kept]

    def _score(self, model: Model, opened: models.LanguageModel, sets: list[TestSet]) -> None:
        program = opened.model.architecture, opened.model.execution
        likelihood = self._programs.setdefault(program, Likelihood(opened.model))
        for one, scores in scoring.scored(opened, likelihood, sets):
            hosts.on_main(partial(self._scored.put, model.key, one.test.key, scores))

    def _with_its_corpus(self, model: Model, run: TrainedRun, sets: list[TestSet]) -> None:
        """Finds the items that it has trained on, and probes a run that has no probes yet."""
        lacks_probes = "probes" not in run.result
        lacks_probes &= not hosts.on_main(lambda: self._scored.get(model.key, PROBES))
        if not (sets or lacks_probes):
            return
        data = self._corpus(model, run)
        if lacks_probes and (probed := probes.measured(run.inference, run.weights, data)):
            hosts.on_main(lambda: self._scored.put(model.key, PROBES, probed))

        def look() -> None:
            passages = [scoring.whole_text(item) for one in sets for item in one.items]
            occurs = iter(overlap.occurring(passages, models.training_text(run, data)))
            for one in sets:
                seen = [number for number in one.test.items if next(occurs)]
                if len(seen) == len(one.items):
                    warn(f"{one.test.name} gets no score: {model.name} has trained on all of it")
                self._scored.put(str(model.corpus), one.test.key, {"items": seen})

        if sets:
            hosts.on_main(look)

    def _corpus(self, model: Model, run: TrainedRun) -> Dataset:
        """Without it the run is refused, since items that it has trained on would flatter it."""
        if model.corpus not in self._corpora:
            config = run.study.data.model_copy(
                update={"path": self._moved_to or run.study.data.path}
            )
            self._corpora[model.corpus] = hosts.on_each(lambda: run.own_data(config))
        return self._corpora[model.corpus]


def _on_file(found: Sources, path: str, scored: Scored, overrides: Settings) -> str:
    """Returns the key under which the scores are kept."""
    key = ""
    for model, run in _runs(found):
        config = files.reading(run, overrides, new_file=True)
        key = key or hosts.on_main(partial(_key_of_file, run, path, overrides))
        if hosts.on_main(partial(scored.get, model.key, key)):
            say(f"{model.name}: scored earlier")
            continue
        scores, each = one_run.each_of_file(run, config, path)
        if scores["in_train"] is not None:
            seen = {"items": [], "count": scores["in_train"]}
            hosts.on_main(partial(scored.put, str(model.corpus), key, seen))
        hosts.on_main(partial(scored.put, model.key, key, {"score": each.tolist()}))
        say(f"{model.name}: scored")
    place = storage.absolute(storage.path_of(path))
    test = Test(name=test_sets.stem_of(place), source=str(place), key=key)
    hosts.on_main(lambda: scored.add(test))
    return key


def _runs(found: Sources) -> Iterator[tuple[Model, TrainedRun]]:
    """Scores on a file pair only between runs that cut it into the same examples."""
    folders = {model: home for model, home in found.homes.items() if isinstance(home, RunFolder)}
    for group in found.groups:
        own = [model for one in group.contenders for model in one.models.values()]
        if others := [model.name for model in own if model not in folders]:
            raise UserError(f"--file is for runs, and {others[0]} is a checkpoint. Give --tests.")
        if others := [model.name for model in own if model.corpus != own[0].corpus]:
            raise UserError(
                f"{own[0].name} and {others[0]} were trained on different data, so --file would "
                "not score them on the same examples. Give them one at a time."
            )
    for model, folder in folders.items():
        is_language = target_of(folder.study().data) is Target.NEXT_TOKEN
        yield model, TrainedRun(folder, mesh.devices_of("auto") if is_language else ())


def _key_of_file(run: TrainedRun, path: str, overrides: Settings) -> str:
    if run.task.is_corpus and glob.has_magic(path):
        places = list(named_files(path)[0].values())
    else:
        places = [] if path.startswith(archives.TFDS) else [files.existing(path)]
    return digest(path, list(map(archives.stamp, places)), overrides)
