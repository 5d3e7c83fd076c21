"""Rebuilds every figure of the docs from the CSV files in results/. Run it as `make figures`."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes

from wideattn.report import theory
from wideattn.report.render.canvas import COLOURS, STYLE, canvas, captioned
from wideattn.report.render.document import Figure

RESULTS = Path(__file__).parent / "results"
OUT = Path(__file__).parents[1] / "docs" / "figures"


def read(study: str) -> dict[str, pd.DataFrame]:
    return {file.stem: pd.read_csv(file) for file in (RESULTS / study).glob("*.csv")}


def marks(axes: Axes, shapes: pd.DataFrame, x: pd.Series, scale: int = 1) -> None:
    for colour, row, at in zip(COLOURS, shapes.itertuples(), x, strict=False):
        style = {"fmt": "o", "capsize": 3, "color": colour, "label": row.shape}
        axes.errorbar(at, scale * row.score, scale * (row.high - row.score), **style)


def imdb() -> Figure:
    tables, (figure, ((by_shape, by_cost),)) = (
        read("imdb-byte-small"),
        canvas(1, 2, 2.3, sharey=True),
    )
    shapes, baselines = (tables["scores"].dropna(subset=key) for key in ("shape", "baseline"))
    single = tables["profile"].query("mode == 'inference' and batch == 1 and readout == 'fast'")
    marks(by_shape, shapes, shapes["shape"], 100)
    marks(by_cost, shapes, single.set_index("shape").latency_ms[shapes["shape"]], 100)
    for axes in (by_shape, by_cost):
        for row, dashes in zip(baselines.itertuples(), (":", "--"), strict=False):
            axes.axhline(100 * row.score, ls=dashes, color="0.4", lw=1, label=row.baseline)
    by_shape.set(xlabel="layers × heads", ylabel="test accuracy, %", xlim=(-0.5, 2.5))
    by_cost.set(xlabel="latency at batch 1, ms", xlim=0)
    return captioned(figure, "imdb", "")


def folding() -> Figure:
    figure, (row,) = canvas(1, 2, 2.4)
    for axes, name in zip(row, ("banking77", "SST-2"), strict=True):
        scores = read(f"folding-{name.lower().replace('-', '')}")["scores"]
        shapes, baselines = scores.dropna(subset="shape"), scores.set_index("baseline").score
        error = 100 * (shapes.high - shapes.score)
        axes.errorbar(shapes["shape"], 100 * shapes.score, error, fmt="o", capsize=3)
        for baseline, dashes in (("frozen encoder", "--"), ("word and character TF-IDF", ":")):
            axes.axhline(100 * baselines[baseline], ls=dashes, color="0.4", lw=1, label=baseline)
        axes.set(title=name, xlabel="layers × heads", xlim=(-0.5, 3.5))
    row[0].set_ylabel("test balanced accuracy, %")
    return captioned(figure, "folding", "")


def a5() -> Figure:
    figure, ((axes,),) = canvas(1, 1)
    unchained = read("depth-or-chain")["positions"].query("`data.chain` == 0")
    for (loops, seed), run in unchained.groupby(["model.loop.repeats", "seed"]):
        style = {"color": COLOURS[loops - 1], "label": f"depth {loops}, seed {seed}", "ms": 4}
        axes.plot(run.position, 100 * run.accuracy, ("o-", "s--")[seed], **style)
    axes.axhline(95, color="0.4", lw=0.7)
    axes.set(xlabel="position", ylabel="test accuracy, %")
    return captioned(figure, "a5", "")


def of_theory() -> Iterator[Figure]:
    for block in (*theory.covariance(read("covariance")), *theory.logdepth(read("logdepth"))):
        if isinstance(block, Figure) and block.name in ("correlation", "ablation", "logdepth"):
            yield block


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    with mpl.rc_context(STYLE):
        for one in (imdb(), folding(), a5(), *of_theory()):
            (OUT / f"{one.name}.png").write_bytes(one.png)
