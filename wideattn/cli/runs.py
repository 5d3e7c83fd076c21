"""The commands that use trained models."""

import json
import sys
from typing import Annotated, Any, Literal

import typer

import wideattn
from wideattn.cli.studies import Coordinator, Hosts, among
from wideattn.system.errors import UserError
from wideattn.trained.export import FORMATS

app = typer.Typer()

RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder: DIR/runs/NAME.")]
Reading = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="data.KEY=VALUE",
        help="How to read the data, such as data.text_column; or where a run's own is now.",
    ),
]


Calibrated = Annotated[
    bool, typer.Option("--calibrated", help="Apply the temperature that was fitted on validation.")
]
AbstainBelow = Annotated[
    float,
    typer.Option(metavar="P", help="Give no label where its calibrated probability is below this."),
]


def _opened(run: str, overrides: list[str] | None, new_file: bool) -> tuple[Any, Any]:
    """The run, and the settings by which its data or a new file is read."""
    from wideattn.config.loading import parse_overrides
    from wideattn.trained.files import reading

    trained = wideattn.load_run(run)
    return trained, reading(trained, parse_overrides(overrides or []), new_file)


@app.command()
def evaluate(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A run's or a study's folder; for --tests also a checkpoint's folder or hub name.",
        ),
    ],
    split: Annotated[
        Literal["train", "validation", "test"] | None,
        typer.Option(help="Of one run's own data; by default test."),
    ] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="Score a new labelled table or text instead.")
    ] = None,
    tests: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A test set for language models, or a folder of them."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="By default a study's own folder, or else results/tests."),
    ] = None,
    overrides: Reading = None,
    hosts: Hosts = None,
    coordinator: Coordinator = None,
) -> None:
    """Score finished models: on their own data, on new data, or on test sets.

    One run's scores on a split or a file are printed as JSON. On the hardware that trained the run
    they equal the recorded ones. Elsewhere rounding can change a close example, and a warning gives
    the recorded score. With --tests, a study or several sources, the models are compared on the
    same items, and tests.csv has the verdicts. Finished scores are kept, so the same command goes
    on after a stop.

    --file takes any layout of your own texts or documents, whatever its splits. For lm it takes a
    text file of at least three whole windows. It is read with the training file's names of columns,
    and the default encoding, delimiter and so on, unless --set changes them. Examples that the
    run has trained on, whatever their spacing and letter case, are left out, and in_train counts
    them. Of a corpus, a run remembers at most 131,072 documents.
    """
    if sum(map(bool, (split, file, tests))) > 1:
        raise UserError("Give one of --split, --file and --tests, not both.")
    from wideattn.config.loading import parse_overrides
    from wideattn.study.sources import is_checkpoint, is_study

    is_one_run = len(sources) == 1 and not (is_study(sources[0]) or is_checkpoint(sources[0]))
    if is_one_run and not (tests or out or hosts):
        from wideattn.trained import evaluate

        trained, config = _opened(sources[0], overrides, new_file=bool(file))
        score = evaluate.on_file if file else evaluate.on_split
        typer.echo(json.dumps(score(trained, config, file or split or "test"), indent=1))
        return
    if not (tests or file):
        raise UserError(
            "Give --tests PATH or --file PATH. For the scores on a split, give one run, such as "
            "DIR/runs/NAME, and no --out."
        )
    with among(hosts, coordinator):
        from wideattn.study import evaluation

        evaluation.evaluate(sources, tests or [], file, out, parse_overrides(overrides or []))


@app.command()
def predict(
    run: RunPath,
    texts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]...", help="By default, the lines of standard input."),
    ] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="A table, or a .txt file with a text a line.")
    ] = None,
    form: Annotated[
        Literal["table", "csv", "jsonl"], typer.Option("--format", help="Of the output.")
    ] = "table",
    overrides: Reading = None,
    calibrated: Calibrated = False,
    abstain_below: AbstainBelow = 0,
) -> None:
    """Print a label and probabilities for each text.

    Of a pair, give two arguments, a line with a tab, or data.pair_column. The formats csv and jsonl
    add the probabilities of all labels. Rows keep their order, and are read 1,024 at a time, so
    memory does not grow with the file. A text that is empty, is cut, or has only unknown words
    still gets a prediction, with a note. Wholly blank lines in a table are skipped.
    """
    if texts == ["-"] and not file:
        texts, file = None, "-"
    if (texts and file) or not (texts or file or not sys.stdin.isatty()):
        raise UserError("Give the texts in one way: as arguments, with --file, or through a pipe.")
    from wideattn.trained import files

    trained, config = _opened(run, overrides, new_file=True)
    count = trained.inputs
    inputs = (
        files.of_arguments(texts, count) if texts else files.of_file(file or "-", config, count)
    )
    options = {"calibrated": calibrated, "abstain_below": abstain_below}
    for piece in files.predictions(trained, inputs, form, **options):
        typer.echo(piece.encode(), nl=False)


@app.command()
def generate(
    run: Annotated[
        str,
        typer.Argument(metavar="RUN", help="A run's folder, or a checkpoint's folder or hub name."),
    ],
    prompts: Annotated[list[str], typer.Argument(metavar="PROMPT...", help="Each in quotes.")],
    tokens: Annotated[
        int | None, typer.Option(metavar="N", help="By default 100, or a chain and its answer.")
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="0 takes the likeliest token, and more samples.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="Another gives another sample.")] = 0,
    form: Annotated[
        Literal["text", "jsonl"] | None,
        typer.Option("--format", help="By default text for one prompt, and jsonl for several."),
    ] = None,
) -> None:
    """Print what a language model, or a model with a chain, writes after each prompt.

    A sample depends on the prompt and the seed, and apart from rounding not on the other prompts,
    so equal prompts get the same continuation. The format text escapes control characters, and
    jsonl has the prompt and the exact continuation. Bytes that are not UTF-8 become U+FFFD.

    Windows line endings are read as one newline, as in training. Of a prompt longer than
    data.length the end is kept, with a warning. Once the text grows past that length, every
    position moves, so further tokens are computed without the cache, and are slower. A prompt that
    is empty or not UTF-8 is refused. But a model of a corpus begins a new document after an empty
    one, and stops where it ends a document.
    """
    from wideattn.language import models
    from wideattn.study import sources
    from wideattn.trained import files

    if sources.is_checkpoint(run):
        written = models.generate(run, sources.checkpoint(run), prompts, tokens, temperature, seed)
    else:
        written = wideattn.load_run(run).generate(prompts, tokens, temperature, seed)
    form = form or ("text" if len(prompts) == 1 else "jsonl")
    for prompt, text in zip(prompts, written, strict=True):
        typer.echo(files.continuation(prompt, text, form).encode())


@app.command()
def mistakes(
    run: RunPath,
    split: Annotated[
        Literal["train", "validation", "test"], typer.Option(help="Of the run's own data.")
    ] = "test",
    overrides: Reading = None,
) -> None:
    """Print the examples that a run gets wrong as CSV, with their texts, the surest first."""
    from wideattn.classify import mistakes
    from wideattn.store import storage

    trained, config = _opened(run, overrides, new_file=False)
    typer.echo(storage.as_csv(mistakes.table(trained, config, split)).encode(), nl=False)


@app.command()
def explain(
    run: RunPath,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT", help="In quotes; for pairs, two.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The page.")] = "explanation.html",
) -> None:
    """Write a page that shows the text coloured by each head's attention."""
    from wideattn.store import owned, storage
    from wideattn.trained.explain.page import page

    trained = wideattn.load_run(run)
    if len(texts) > trained.inputs:
        raise UserError(f"That is {len(texts)} texts. Put a text with spaces in quotes.")
    html, summary = page(trained, texts)
    owned.write_page(storage.path_of(out), html)
    typer.echo("\n".join([*summary, f"Page: {out}"]))


@app.command()
def faithfulness(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A study's folder.")],
    examples: Annotated[int, typer.Option(min=2, help="A sample of the test set.")] = 200,
    overrides: Reading = None,
) -> None:
    """Measure for each shape whether its attention marks the tokens that matter."""
    from wideattn.config.loading import parse_overrides
    from wideattn.report.render import document, formats
    from wideattn.store import storage
    from wideattn.store.study_folder import StudyFolder
    from wideattn.trained.explain.faithfulness import CAPTION, by_shape

    study = StudyFolder(storage.path_of(folder))
    table = by_shape(study, examples, parse_overrides(overrides or []))
    study.write("faithfulness", {"faithfulness.csv": storage.as_csv(table)})
    formats.show([document.Table("faithfulness", table.round(4), CAPTION)])


@app.command()
def export(
    path: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER", help="A run's folder, or a study's for what it recommends."
        ),
    ],
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="By default export, or export-FORMAT, within it."),
    ] = None,
    form: Annotated[
        Literal[tuple(FORMATS)] | None,  # type: ignore[valid-type]
        typer.Option("--format", help="By default jax for a run, and onnx for a study."),
    ] = None,
    calibrated: Calibrated = False,
    abstain_below: AbstainBelow = 0,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.path=PATH", help="Where a study's data is now."),
    ] = None,
) -> None:
    """Write the model in a form that runs without wideattn: JAX, ONNX, transformers or llama.cpp.

    It replaces only the files of an earlier export, whose hashes are in its config.json. If --out
    holds another file of the same name, or one that you have edited, nothing is written.
    """
    from wideattn.config.loading import parse_overrides
    from wideattn.store import storage
    from wideattn.store.study_folder import StudyFolder
    from wideattn.study.shipping import ship
    from wideattn.trained.export import export

    source, folder = storage.path_of(path), storage.path_of(out) if out else None
    options = folder, calibrated, abstain_below
    if (source / "study.toml").exists():
        files = ship(
            StudyFolder(source), form or "onnx", *options, parse_overrides(overrides or [])
        )
    elif overrides:
        raise UserError("--set is for a study's folder. The export of a run reads no data.")
    else:
        files = export(wideattn.load_run(path), form or "jax", *options)
    for file in files:
        typer.echo(file)
