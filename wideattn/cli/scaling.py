"""The command that fits a law of shape."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def scaling(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Studies' folders, or CSV files.")
    ],
    predict: Annotated[
        str | None, typer.Option(metavar="FILE", help="A CSV file of models to predict.")
    ] = None,
    flops: Annotated[
        float | None, typer.Option(metavar="F", help="Find the best shape for this much training.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="CHIP-N", help="With --flops: time the shapes on this.")
    ] = None,
    margin: Annotated[
        float, typer.Option(min=0, max=0.2, help="Shapes within this share of the best loss tie.")
    ] = 0.005,
    out: Annotated[str, typer.Option(metavar="DIR", help="The output folder.")] = "results/law",
) -> None:
    """Fit the loss to width, depth, parameters and tokens, and predict larger models.

    A CSV file needs the columns width, layers, parameters, tokens and loss. A column model groups
    the rows of one run, which otherwise are those of one shape. A column flops takes the place of 6
    × parameters × tokens. A size is the weights in the blocks for a study, and parameters for a
    file. Where studies trained one model in several ways, the best on validation counts.

    With --flops, ratios are searched up to four times beyond the table's, and a shape's parameters
    and FLOPs are fitted to the table's. The answer carries a warning if its tokens a parameter are
    more than four times outside the table's, or its FLOPs a thousand times above.
    """
    from wideattn.report.render.formats import show
    from wideattn.scaling import command
    from wideattn.store import storage

    show(command.scaling(sources, storage.path_of(out), predict, flops, target, margin))
