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
    max_parameters: Annotated[
        float | None, typer.Option(metavar="N", help="The most weights, with embeddings.")
    ] = None,
    max_cache_mb: Annotated[
        float | None, typer.Option(metavar="MB", help="The largest cache of one text.")
    ] = None,
    max_token_ms: Annotated[
        float | None, typer.Option(metavar="MS", help="The longest time of a token on --target.")
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(metavar="N", max=2**24, help="Tokens in the cache; by default the window's."),
    ] = None,
    serve_tokens: Annotated[
        float | None,
        typer.Option(metavar="T", help="Tokens that the model will serve, out of --flops too."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="DEVICE",
            help="What serves it: chips such as h100-8; here; or your own, as "
            "memory_gb=8,bandwidth_gb_s=50,tflops=2.",
        ),
    ] = None,
    margin: Annotated[
        float, typer.Option(min=0, max=0.2, help="Shapes within this share of the best loss tie.")
    ] = 0.005,
    out: Annotated[str, typer.Option(metavar="DIR", help="The output folder.")] = "results/law",
) -> None:
    """Fit the loss to width, depth, parameters and tokens, and choose a larger model.

    A CSV file needs the columns width, layers, parameters, tokens and loss. A column model groups
    the rows of one run, which otherwise are those of one shape. A column flops takes the place of 6
    × parameters × tokens. With a column learning_rate or lr, each model's best rate counts, as the
    best on validation does where studies trained one model in several ways.
    """
    from wideattn.report.render.formats import show
    from wideattn.scaling import command
    from wideattn.store import storage

    asked = command.Question(
        predict=predict,
        flops=flops,
        target=target,
        margin=margin,
        max_parameters=max_parameters,
        max_cache_mb=max_cache_mb,
        max_token_ms=max_token_ms,
        context=context,
        serve_tokens=serve_tokens,
    )
    show(command.scaling(sources, storage.path_of(out), asked))
