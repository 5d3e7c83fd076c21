"""What `evaluate` is given: studies, runs and checkpoints, as groups of models to compare."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from wideattn.hf import hub, language_config
from wideattn.hf.language_config import LanguageConfig
from wideattn.hf.language_weights import LanguageWeights
from wideattn.parallel import mesh
from wideattn.results import findings
from wideattn.results.tests.measures import Contender, Group, groups_of
from wideattn.store import storage
from wideattn.store.run_folder import RunFolder
from wideattn.store.scored import Model
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest
from wideattn.trained.run import finished
from wideattn.training.spec import usual_dtype


class Sources(NamedTuple):
    groups: list[Group]
    homes: dict[Model, RunFolder | LanguageConfig]


def is_study(source: str) -> bool:
    return (storage.path_of(source) / "study.toml").exists()


def is_checkpoint(source: str) -> bool:
    """A name such as owner/model is one on the hub, unless its first part is a folder here."""
    if (path := storage.path_of(source)).exists():
        return (path / hub.CONFIG).exists() and not RunFolder(path).started
    named = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+(@.+)?", source)
    return bool(named) and not storage.path_of(source.partition("/")[0]).exists()


def checkpoint(source: str) -> LanguageConfig:
    name, _, revision = (source, "", "") if hub.is_folder(source) else source.partition("@")
    return language_config.read(hub.pinned(name, revision or None)[0])


def found(sources: Sequence[str]) -> Sources:
    """A study's shapes are compared with its reference. Others join the first such group."""
    groups, homes, alone = [], dict[Model, RunFolder | LanguageConfig](), []
    has_several = sum(map(is_study, sources)) > 1
    for source, name in _names(sources).items():
        if is_study(source):
            study = findings.read(StudyFolder(storage.path_of(source)))
            own = groups_of(study, f"{name}/" if has_several else "")
            for contender in (one for group in own for one in group.contenders):
                assert contender.entry
                runs = contender.entry.seeds.items()
                homes |= {contender.models[seed]: one.folder for seed, one in runs}
            groups += own
            continue
        home: RunFolder | LanguageConfig
        if is_checkpoint(source):
            home = checkpoint(source)
            model = Model(name, _key_of(home))
        elif storage.path_of(source).is_file():
            raise UserError(f"{source} is a file. Give --tests before each set, or their folder.")
        else:
            finished(home := RunFolder(storage.path_of(source)))
            model = Model.of(home, name)
        homes[model] = home
        alone.append(Contender(name, {None: model}))
    if not homes:
        raise UserError("Every run has failed, so there is nothing to score.")
    if not groups:
        run = next((one for one in homes.values() if isinstance(one, RunFolder)), None)
        groups = [Group([], compare=run.study().compare) if run else Group([])]
    groups[0].contenders.extend(alone)
    return Sources(groups, homes)


def _key_of(config: LanguageConfig) -> str:
    """A hash of all that decides a checkpoint's scores."""
    settings = hub.optional_json(config.source, hub.TOKENISER_CONFIG)
    precision = usual_dtype(mesh.devices_of("auto")[0].platform)
    return digest(LanguageWeights(config).sha256(), settings, precision)


def _names(sources: Sequence[str]) -> dict[str, str]:
    """A folder goes by its last part, unless two share that."""
    paths = {source: storage.path_of(source) for source in sources}
    last = {s: storage.absolute(path).name if path.exists() else s for s, path in paths.items()}
    return last if len(set(last.values())) == len(last) else {source: source for source in last}
