"""The commands of the two theory experiments."""

import json
from typing import Annotated

import typer

from wideattn.system.errors import UserError

app = typer.Typer()

Out = Annotated[str, typer.Option(metavar="DIR", help="The output folder.")]
Seed = Annotated[int, typer.Option(min=0, help="Another gives other samples.")]


@app.command()
def covariance(
    out: Out = "results/covariance",
    width: Annotated[int, typer.Option(min=4, max=8192, help="Of each network.")] = 200,
    depth: Annotated[int, typer.Option(min=1, max=10_000, help="Its layers.")] = 150,
    samples: Annotated[int, typer.Option(min=2, help="Networks, and paths of the SDE.")] = 4096,
    gamma: Annotated[float, typer.Option(help="The weight of a branch, in (0, 1].")] = 8**-0.5,
    tau0: Annotated[float, typer.Option(help="The temperature of attention.")] = 1.0,
    c_plus: Annotated[float, typer.Option(help="Shapes the ReLU's slope above 0.")] = 0.0,
    c_minus: Annotated[float, typer.Option(help="Shapes its slope below 0.")] = -1.0,
    covariance: Annotated[
        str, typer.Option(metavar="MATRIX", help="Of the input's tokens.")
    ] = "[[1, 0.2], [0.2, 1]]",
    seed: Seed = 0,
) -> None:
    """Compare random deep networks with the Shaped Transformer's covariance SDE."""
    try:
        start = json.loads(covariance)
    except ValueError:
        raise UserError('--covariance takes a matrix, such as "[[1, 0.2], [0.2, 1]]".') from None
    from wideattn.report import theory
    from wideattn.theory.covariance import Experiment, tables
    from wideattn.theory.networks import Network
    from wideattn.theory.sde import Shaping

    network = Network(width, Shaping(gamma, tau0, c_plus, c_minus))
    folder = theory.output(out, "covariance")
    found = tables(Experiment(network, depth, samples, start, seed).checked())
    title = f"The tokens' covariance at width {width} and depth {depth}"
    theory.publish(folder, title, found, theory.covariance(found))


@app.command()
def logdepth(
    out: Out = "results/logdepth",
    automaton: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your own, as TOML, in place of A5 and graphs."),
    ] = None,
    length: Annotated[int, typer.Option(min=1, max=8192, help="The longest string.")] = 1024,
    nodes: Annotated[int, typer.Option(min=2, max=64, help="The largest graph.")] = 16,
    samples: Annotated[
        int, typer.Option(min=1, max=10_000, help="Strings, and graphs of each size.")
    ] = 32,
    seed: Seed = 0,
) -> None:
    """Run looped Transformers whose weights are set by hand to need log n loops."""
    import numpy as np
    import pandas as pd

    from wideattn.report import theory
    from wideattn.store import storage
    from wideattn.theory import automata
    from wideattn.theory.logdepth import of_graphs, of_language

    rng, folder = np.random.default_rng(seed), theory.output(out, "logdepth")
    file = storage.path_of(automaton) if automaton else None
    name, language = (file.stem, automata.read(file)) if file else ("A5", automata.a5())
    rows = [*of_language(name, language, length, samples, rng)]
    rows += [] if file else of_graphs(nodes, samples, rng)
    found = {"logdepth": pd.DataFrame(rows)}
    theory.publish(folder, "Log-depth constructions", found, theory.logdepth(found))
