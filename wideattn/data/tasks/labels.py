"""The labels of a user's table: whether they are classes at all, their names and their order."""

import difflib
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from wideattn.config.data import DataConfig
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

NONE, DECLARE = "-1", "data.unlabelled=-1"
KEEP = "To take every label as it is written, --set data.labels_as_text=true"
# Labels may be any strings, so these are classes where they are about as common as the others.
_AS_IF_MISSING = ("na", "n/a", "#n/a", "<na>", "n.a", "nan", "null", "none", "?", "-", "")
_MOST_MISSING = 0.1  # of the rows
_CODE, _CLEAR_MAJORITY = 2, 5  # below that majority, CO and Co may well be two classes
# A typing slip has so many rows, or this share of those of its class, and difflib's ratio to it.
_MOST_TYPOS, _SHARE_OF_TYPOS, _LEAST_SIMILARITY = 3, 0.03, 0.8
_RARE = 3  # too few for each split to get one
_MOST_GRADES = 11  # ratings in half stars are still classes
_LEAST_SHARE_OF_SETS = 0.2  # of the distinct labels
_SEPARATORS = ",;|"


def canonical(label: str, config: DataConfig) -> str:
    """One spelling for a whole number, and one order for a set of labels."""
    if config.label_separator:
        members = _members(label, config.label_separator)
        is_multi_hot = set(members) <= {"0", "1"}  # where the place says which label is meant
        return config.label_separator.join(members if is_multi_hot else sorted(set(members)))
    if config.labels_as_text:
        return label
    return re.sub(r"^([-+]?[0-9]+)\.0+$", r"\1", label)


def whole(label: str) -> str:
    """pandas writes 1 as 1.0 in any column that has had a missing value."""
    return label.removesuffix(".0")


def _members(label: str, separator: str) -> list[str]:
    """A cell's labels, without the brackets and quotation marks of a printed list."""
    return [name for part in label.split(separator) if (name := part.strip(" []'\""))]


def check_are_classes(labels: Collection[str], config: DataConfig) -> None:
    """Refuses scores and sets of labels, which would train as hundreds of unrelated classes."""
    if not labels or config.labels_as_text or config.label_separator:
        return
    opening = f"The {len(labels):,} different labels of {config.path}"
    for separator in _SEPARATORS:
        members = {label: set(_members(label, separator)) for label in labels}
        uses = Counter(member for each in members.values() for member in each)
        sets = [
            label
            for label, each in members.items()
            if len(each) > 1 and all(uses[member] > 1 for member in each)
        ]
        if sets and len(sets) >= _LEAST_SHARE_OF_SETS * len(labels) and not _are_scores(labels):
            raise UserError(
                f'{opening} include sets of several labels, such as "{sets[0]}". wideattn gives a '
                "text one class, and does no multi-label training. To keep each combination as a "
                f"class, --set 'data.label_separator={separator}'. If each is the name of one "
                "class, --set data.labels_as_text=true"
            )
    if _are_scores(labels):
        raise UserError(
            f"{opening} are scores, such as {', '.join(sorted(labels)[1:4])}. wideattn predicts "
            "classes, and does no regression. Group the scores into a few classes, or to keep "
            "each as a class, --set data.labels_as_text=true"
        )


def _are_scores(labels: Collection[str]) -> bool:
    numbers = [one for one in labels if re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?%?", one)]
    fractions = [one for one in numbers if re.search("[.,%]", one)]
    return bool(fractions) and len(numbers) > max(_MOST_GRADES, 0.9 * len(labels))


def spelling(label: str) -> str:
    """What the ways to write a label share, whatever their case, joiners and outer punctuation."""
    folded = unicodedata.normalize("NFKC", label).casefold().strip("\"'").rstrip(".!")
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", "", folded)


def joined_spellings(counts: Mapping[str, int], first: Mapping[str, str]) -> Counter[str]:
    """The counts, with each label under its commonest spelling."""
    usual: dict[str, str] = {}
    joined = Counter[str]()
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        kept = usual.setdefault(spelling(label), label)
        is_short = len(label) <= _CODE and _CLEAR_MAJORITY * counts[label] > counts[kept]
        if label != kept and (is_short or len(set(map(spelling, counts))) == 1):
            raise UserError(
                f'The labels "{kept}", from {first[kept]} on, and "{label}", from {first[label]} '
                f"on, may be one class or two. If they are one, write them alike. {KEEP}"
            )
        joined[kept] += counts[label]
    return joined


def slips(counts: Mapping[str, int]) -> dict[str, str]:
    """The labels that are no classes, each with what it seems to be."""
    found, rows = {}, sum(counts.values())
    real = {label: n for label, n in counts.items() if spelling(label) not in _AS_IF_MISSING}
    fewest = min(_MOST_MISSING * rows, statistics.median(real.values() or [0]) / 2)
    for label, count in counts.items():
        if label not in real and count < fewest:
            found[label] = "seems to mean none"
        elif not re.search(r"\d", label):
            own, least = spelling(label), count / (0.1 if count <= _MOST_TYPOS else _SHARE_OF_TYPOS)
            common = {spelling(other): other for other in real if real[other] >= least}
            for meant in difflib.get_close_matches(own, common, 1, _LEAST_SIMILARITY):
                if not _is_with_a_prefix(own, meant):
                    found[label] = f'seems to be a slip for "{common[meant]}"'
    return found if len(counts) - len(found) >= 2 else {}  # the other class of two is no slip


def _is_with_a_prefix(one: str, other: str) -> bool:
    """Whether they differ as irrelevant and relevant do."""
    shorter, longer = sorted((one, other), key=len)
    return longer.endswith(shorter) and len(longer) > len(shorter) + 1


def warn_of_doubtful(counts: Mapping[str, int], first: Mapping[str, str]) -> None:
    """Names the classes that may be mistakes. `first` says where each is first found."""
    doubtful = [
        f'"{label}" counts as a class, with {count:,} row(s) from {first[label]} on'
        for label, count in counts.items()
        if spelling(label) in _AS_IF_MISSING or count < _RARE
    ]
    if doubtful:
        warn(f"{some(doubtful, '; ')}. Name a label that means none in data.unlabelled")
    numbers = {whole(label): count for label, count in counts.items()}
    if NONE in numbers and "-2" not in numbers and len(numbers) > 2:
        warn(
            f'"{NONE}" counts as a class, with {numbers[NONE]:,} row(s). If it means that a row '
            f"has no label, --set {DECLARE}"
        )


def in_order(labels: list[str], named: Sequence[str]) -> list[str]:
    """The labels by the file's own numbers, so that a model's output reads as the file does."""
    if named:
        return list(dict.fromkeys([*(name for name in named if name in labels), *labels]))
    if all(re.fullmatch(r"[-+]?[0-9]{1,18}", whole(label)) for label in labels):
        return sorted(labels, key=lambda label: int(whole(label)))
    return labels
