"""The user's own labelled texts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wideattn.config.data import DataConfig, Documents, Labelled
from wideattn.data.source import SPLITS, Example, Source
from wideattn.data.task import Task
from wideattn.data.tasks import long_format
from wideattn.data.tasks.labels import (
    DECLARE,
    KEEP,
    NONE,
    check_are_classes,
    in_order,
    joined_spellings,
    slips,
    spelling,
    warn_of_doubtful,
    whole,
)
from wideattn.data.tasks.table_rows import NO_LABEL, SURROGATE, Row, cleaned, fault_of, rows_of
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

_OPTIONS = tuple({*Documents.model_fields, *Labelled.model_fields} - {"held_out"})
MOST_CLASSES = 1000


class _Classes(NamedTuple):
    labels: list[str]
    slips: dict[str, str] = {}
    """By their `spelling`, the labels that are no classes, each with what it seems to be."""
    sets: long_format.Sets = {}


def read(config: DataConfig, labels: list[str] | None = None) -> Source:
    """A first pass finds the labels, unless given, and a second every bad row."""
    if not config.path:
        raise UserError('The task "text" needs your data: --set data.path=reviews.csv')
    if labels:
        classes = _Classes(labels, sets=_survey(config, {}).sets(config))
    else:
        classes = _training_classes(config)
    ids = {label: index for index, label in enumerate(classes.labels)}
    count, without = _check_rows(config, classes)
    examples = (
        Example(row.split, row.texts, ids[row.label], group=row.group, place=row.record.number)
        for row, _ in _respelt(config, classes)
        if row.label is not None and not fault_of(row, ids)
    )
    left_out = f", without {' and '.join(without)}" if without else ""
    return Source(examples, classes.labels, f"the user's own texts{left_out}", size=count)


def _respelt(config: DataConfig, classes: _Classes) -> Iterator[tuple[Row, str | None]]:
    """Each row with its label in the class's spelling, and that label as it was written."""
    known = set(classes.labels)
    usual = {} if config.labels_as_text else {spelling(label): label for label in classes.labels}
    for row in long_format.joined(rows_of(config), classes.sets):
        if row.label and row.label not in known and spelling(row.label) in usual:
            yield row._replace(label=usual[spelling(row.label)]), row.label
        else:
            yield row, row.label


def _check_rows(config: DataConfig, classes: _Classes) -> tuple[int, list[str]]:
    """Refuses or names the bad rows. Returns how many are good, and in words those left out."""
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    unlabelled, labelled, changes = Counter[str](), Counter[str](), Counter[str]()
    count, known, has_slips = 0, set(classes.labels), False
    for row, written in _respelt(config, classes):
        if row.label is None:
            unlabelled[row.split] += 1
            continue
        if written != row.label:
            changes[f'"{written}" as "{row.label}"'] += 1
        if fault := fault_of(row, known):
            if "train lacks" in fault and (seems := classes.slips.get(spelling(row.label))):
                fault, has_slips = f'the label "{row.label}", which {seems},', True
            faults[fault, row.record.file].append(row.record.place)
        count += not fault
        labelled[row.split] += whole(row.label) not in ("", NONE) or not fault
    _check_splits_have_labels(config, labelled, unlabelled)
    found = "; ".join(f"{file} has {fault} at {some(at)}" for (fault, file), at in faults.items())
    if any("train lacks" in fault for fault, _ in faults):
        found += f". The labels of train are {some(classes.labels)}"
    respelt = some([f"{change} in {rows:,} row(s)" for change, rows in changes.items()])
    if found and config.bad_rows == "refuse":
        if changes:
            found += f". It would also read {respelt}"
        if any(fault == NO_LABEL for fault, _ in faults):
            found += (
                ". To keep rows without a label for a teacher, --set data.unlabelled=unlabelled"
            )
        if has_slips:
            found += f". Name a label that means none in data.unlabelled. {KEEP}"
        raise UserError(f"{found}. Mend the rows, or leave them out with --set data.bad_rows=skip")
    if found:
        warn(f"left out: {found}")
    if changes:
        warn(f"labels are read in their commonest spelling: {respelt}. {KEEP}")
    without = [f"{sum(map(len, faults.values())):,} bad row(s)"] if found else []
    return count, without + ([f"{unlabelled.total():,} unlabelled row(s)"] if unlabelled else [])


def unlabelled(
    config: DataConfig, is_held_out: Callable[[Sequence[str]], bool]
) -> Iterator[Sequence[str]]:
    """The texts of the training rows that have no label, but for those of a held-out group."""
    grouped = (row for row in rows_of(config) if row.group and row.label is not None)
    groups = {row.group for row in grouped if is_held_out(row.texts)} if config.group_column else ()
    bad = []
    for row in rows_of(config):
        if row.split != "train" or row.label is not None or row.group in groups:
            continue
        if all(row.texts) and not any(map(SURROGATE.search, row.texts)):
            yield row.texts
        else:
            bad.append(f"{row.record.place} of {row.record.file}")
    if bad:
        warn(f"left out: unlabelled rows with an empty text or half of a character, at {some(bad)}")


def _check_splits_have_labels(
    config: DataConfig, labelled: Counter[str], unlabelled: Counter[str]
) -> None:
    """Benchmarks such as GLUE publish a test split whose labels are hidden."""
    for split in SPLITS[1:]:
        if split in labelled and not labelled[split] and config.bad_rows == "refuse":
            raise UserError(
                f"The labels of the {split} split of {config.path} are hidden: each is -1 or "
                f"empty. To go on with a tenth of train in its place, --set {DECLARE}"
            )
        if unlabelled[split] and not labelled[split]:
            warn(f"the {split} split has no label, so a tenth of train is held out in its place")


def _survey(config: DataConfig, sets: long_format.Sets) -> long_format.Survey:
    survey = long_format.Survey()
    for row in long_format.joined(rows_of(config), sets):
        if row.label and not fault_of(row, [row.label]):
            survey.add(row)
        if len(survey.counts) > MOST_CLASSES:
            check_are_classes(survey.counts, config)
            raise UserError(
                f"{row.record.file} passes the limit of {MOST_CLASSES:,} classes at "
                f'{row.record.place}. Is data.label_column = "{config.label_column}" right?'
            )
    return survey


def _training_classes(config: DataConfig) -> _Classes:
    survey = _survey(config, {})
    check_are_classes(survey.counts, config)
    if sets := survey.sets(config):
        survey = _survey(config, sets)
    counts, odd = survey.counts, {}
    if not (config.labels_as_text or survey.class_names):  # a file that names them means them
        counts = joined_spellings(counts, survey.first)
        odd = {spelling(label): seems for label, seems in slips(counts).items()}
        counts = Counter({label: n for label, n in counts.items() if spelling(label) not in odd})
    if len(counts) < 2:
        has = [f'one class only: "{label}", in all {n:,} rows' for label, n in counts.items()]
        raise UserError(
            f"The training data in {config.path} has {has[0] if has else 'no labelled text'}. "
            "Two classes or more are needed."
        )
    warn_of_doubtful(counts, survey.first)
    labels = sorted(counts)
    return _Classes(
        labels if config.labels_as_text else in_order(labels, survey.class_names), odd, sets
    )


TASK = Task(read, None, "unavailable", _OPTIONS, text="chosen", clean=cleaned)
