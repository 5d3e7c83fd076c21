"""The settings of a study's data."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from wideattn.config.fields import OR_NONE, Length, Seed
from wideattn.model.settings.section import AS_TUPLE, NUMBERS, Count, Section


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
# TOML has no null, so a word lifts a cap that a preset has set.
Cap = Annotated[Count | None, BeforeValidator(lambda value: None if value == "all" else value)]


class Common(Section):
    task: Annotated[str, Field(min_length=1)] = "imdb-byte"
    """What to learn: a built-in task, or your own as "my_module:TASK"."""
    length: Length = 1000
    """Tokens in an input, before CLS; longer inputs keep their start."""
    train_examples: Cap = None
    """Train on a seeded sample of this size, or on "all"."""
    eval_examples: Cap = None
    """Validate and test on seeded samples of this size, or on "all".

    Of a corpus, they are evenly spaced windows.
    """
    seed: Seed = 0
    """Fixes generated data, the validation split and samples, for all runs alike."""
    extra_texts: Annotated[Name | None, OR_NONE] = None
    """Texts without labels, for train.teacher to label: a table, or a .txt with a text a line.

    A table needs the training file's name for the text column. A line has a tab between the texts
    of a pair.
    """
    tokeniser: Name | None = None
    """For corpus: a name on the hub, a folder or a tokenizer.json. model.pretrained sets it too."""
    ids: Count | None = None
    """Filled in: the ids of a pretrained language model. Fillers make up its tokeniser's."""
    start: Annotated[tuple[int, ...], AS_TUPLE] = ()
    """Filled in: the ids that a pretrained language model's tokeniser puts before every text.

    They take the place of each window's first tokens, since the model attends to them in any use.
    """


class FileFormat(Section):
    columns: Annotated[tuple[Name, ...], AS_TUPLE] = ()
    """For text: names the columns of a file that has no header, such as ["text", "label"]."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8-sig"
    """Of your own files. The default is UTF-8, with or without a byte-order mark."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """For text: between fields; by default the header's , ; | or tab."""
    quoted: bool = True
    """For text: false if a quotation mark is always part of the text, as in some TSV files."""
    quote: Literal['"', "'"] = '"'
    """For text: the quotation mark that encloses a field."""
    skip_lines: Annotated[int, Field(ge=0)] = 0
    """For text: lines above the header, such as a title."""


class TextFile(FileFormat):
    """Those of a task that reads texts from the user's files."""

    path: Name | None = None
    """The data's file, archive or folder; without it the data is downloaded or generated.

    A relative path in a study's file is looked for beside that file, and then in the working
    folder.
    """
    text_column: Name = "text"
    """For text, lm and corpus: the column with the text, in any letter case."""


class Documents(TextFile):
    """Those of the task corpus."""

    tokens: Literal["byte", "word", "bpe"] = "byte"
    """For text and imdb-pairs: "byte" or "word". For corpus: "byte", or "bpe" to train a BPE."""
    vocabulary: Annotated[int, Field(ge=3, le=2**24)] = 20_000
    """For words and a BPE: the most ids. The commonest of the training split are kept.

    A word is a run of letters, digits and underscores. A BPE learns from 2,000 characters for each
    id, from the starts of files all over the corpus, so shuffle a corpus that is one large file.
    The limit is 1,048,576, except for the words of your own texts, where this is only a cap.
    """
    held_out: Annotated[float, Field(gt=0, le=0.25)] = 0.05
    """For corpus: the share of documents for validation, and for test, unless files name them.

    A hash of the text and `data.seed` decides, so copies stay together. A long text file is held
    out in passages of 4,000 characters or more, and a long run of ids in pieces of 4,096, each of
    which counts as a document.
    """
    bad_rows: Literal["refuse", "skip"] = "refuse"
    """On a broken line; and for text on an empty text, or a label that is missing or unknown.

    They are listed with their lines, as is a repeated header. The report counts those that are
    skipped.
    """


class Labelled(Section):
    """Those of the task text, which also has most of a corpus's."""

    fit_length: bool = False
    """For text: lower data.length to what holds 99% of the training inputs.

    It also holds 99% of any class that would otherwise be mostly cut. It is off for texts in a
    bucket, and if you give `data.length` with `--set` or in a file that extends the preset.
    """
    lowercase: bool = False
    """For text and IMDb: ignore letter case, in training and in prediction.

    Case is folded as by Python's `str.casefold`.
    """
    train_unknown: bool = True
    """For words: if train has no unknown word, let rare ones stand in for it now and then.

    Otherwise that token would never be trained. A word that occurs c times is read as unknown with
    probability 0.25 / (0.25 + c).
    """
    label_column: Name = "label"
    """For text: the column with the label."""
    pair_column: Name | None = None
    """For text: a second text, to classify pairs."""
    group_column: Name | None = None
    """For text: rows that share its value stay in one split."""
    unlabelled: Annotated[tuple[Name, ...], AS_TUPLE] = ()
    """For text: labels that mean "none", such as ["-1"]. Only a teacher uses their rows.

    If it is set, an empty label means the same. The report counts these rows. A test split whose
    labels are all hidden, as in GLUE, gives way to a tenth of train.
    """
    labels_as_text: bool = False
    """For text: take every label as it is written, as a class of its own, and sort them as text.

    Otherwise classes are numbered by the names in a Hugging Face file's metadata, which then name
    the labels, or in numeric order if all are whole numbers, or else as sorted text. `1.0` and `1`
    are then one class, and so are `Spam` and `spam`. Scores, sets of labels, a rare `N/A` or typing
    slip, and folders of classes that all hold the same folders are then refused.
    """
    label_separator: Name | None = None
    """For text: it stands between several labels in one cell. Each combination is one class."""


class Images(Section):
    side: Count = 32
    """For pathfinder: the release's image size. Path-X is 128, with data.length = 16384."""
    level: Name = "curv_contour_length_14"
    """For pathfinder: curv_contour_length_14, curv_contour_length_9 or curv_baseline."""
    shrink: Count = 1
    """For image and pathfinder: average squares of this side into one pixel."""


class Groups(Section):
    group: Literal["a5", "s5", "a4", "s4", "s3", "z2", "z60"] = "a5"
    """For a5: whose elements are multiplied. All but a5 and s5 are solvable, and so easier.

    A model of fixed depth can compute the products of a solvable group at any length.
    """
    chain: Annotated[int, Field(ge=0)] = 0
    """For a5: evenly spaced prefix products that the model writes out before its answer."""


class Graphs(Section):
    nodes: Annotated[int, Field(ge=4, le=32_768)] = 16
    """For connectivity: the size of a graph, which takes twice as many tokens."""


class Hops(Section):
    hops: Annotated[tuple[Count, ...], Field(min_length=1, max_length=64), *NUMBERS] = (1, 2, 4)
    """For hops: the numbers of hops that are asked for, equally often."""
    symbols: Annotated[int, Field(ge=3, le=1000)] = 8
    """For hops: the size of the alphabet."""


class DataConfig(Hops, Graphs, Groups, Images, Labelled, Documents, Common):
    """A study's [data] table. A task names in its `options` the settings that it reads."""

    @property
    def positions(self) -> int:
        """Tokens that a model reads. A chain follows the input, after one token that starts it."""
        return self.length + 1 + self.chain if self.chain else self.length
