"""The reports of the two theory experiments, from their tables."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes

from wideattn.report.render import formats
from wideattn.report.render.canvas import COLOURS, STYLE, canvas, captioned
from wideattn.report.render.document import Block, Bullets, Paragraph, Table
from wideattn.store import storage
from wideattn.store.owned import Output

Tables = Mapping[str, pd.DataFrame]


def output(out: str, command: str) -> Output:
    """The command's folder. One that has another's report is refused before the work."""
    found = Output(storage.path_of(out), command)
    found.check(["report.html", "report.md"])
    return found


def publish(out: Output, title: str, tables: Tables, blocks: list[Block]) -> None:
    files = {f"{name}.csv": storage.as_csv(table.map(_rounded)) for name, table in tables.items()}
    out.write(files | formats.files(title, blocks))
    formats.show([*blocks, Paragraph(f"Report: {out.folder / 'report.html'}")])


def _rounded(cell: Any, digits: int = 6) -> Any:
    return float(f"{cell:.{digits}g}") if isinstance(cell, float) else cell


def _lines(axes: Axes, table: pd.DataFrame, x: str, y: str, suffix: str = "", **style: Any) -> None:
    for colour, (name, rows) in zip(COLOURS, table.groupby("model", sort=False), strict=False):
        axes.plot(rows[x], rows[y], color=colour, label=f"{name}{suffix}", **style)
    axes.set(xlabel=x, ylabel=y.replace("_", " "))


@mpl.rc_context(STYLE)
def covariance(tables: Tables) -> list[Block]:
    agreement, bins, gamma = tables["agreement"].iloc[0], tables["distribution"], tables["gamma"]
    last = tables["correlation"].groupby("model", sort=False).correlation.last(skipna=False)
    ks, blown = agreement.ks, (int(agreement.network_blown_up), int(agreement.sde_blown_up))
    summary = [
        f"KS distance between the shaped network's final correlation and the SDE's: {ks:.3f}.",
        "Mean final correlation: "
        + ", ".join(f"{k} {v:.3f}".replace("nan", "all blew up") for k, v in last.items())
        + ".",
        f"Of {agreement.samples:,.0f} paths each, {blown[0]:,} of the network and {blown[1]:,} of "
        "the SDE blew up. Means and distances are of the others.",
    ]

    main, ((by_depth, final),) = canvas(1, 2)
    _lines(by_depth, tables["correlation"], "layer", "correlation")
    edges = [*bins.low, bins.high.iloc[-1]]
    final.stairs(bins.network, edges, fill=True, color=COLOURS[0], alpha=0.5)
    final.stairs(bins.sde, edges, color=COLOURS[1], lw=1.5)
    final.set(xlabel="final correlation", ylabel="samples", title=f"KS distance {ks:.3f}")

    spread, ((axes,),) = canvas(1, 1)
    for name, colour, shift in (("network", COLOURS[0], -0.005), ("sde", COLOURS[1], 0.005)):
        mean, sd, label = gamma[f"{name}_mean"], gamma[f"{name}_sd"], name.replace("sde", "SDE")
        axes.errorbar(gamma.gamma + shift, mean, sd, fmt="o", capsize=3, color=colour, label=label)
    axes.set(xlabel="gamma", ylabel="final correlation")

    ablation, (row,) = canvas(1, 2)
    for axes, y in zip(row, ("correlation", "median_variance"), strict=True):
        _lines(axes, tables["ablation"], "layer", y)
    row[1].set_yscale("log")
    row[1].yaxis.set_major_formatter("{x:.0e}")
    row[1].yaxis.set_minor_formatter("")

    stopping, ((axes,),) = canvas(1, 1)
    _lines(axes, tables["stopping"], "gamma", "median", ", median", marker="o")
    _lines(axes, tables["stopping"], "gamma", "tenth_percentile", ", 10%", marker=".", ls="--")
    axes.set_ylabel("stopping time, depth / width")
    shown = gamma.map(_rounded, digits=3).rename(columns=lambda name: name.replace("_", " "))
    return [
        Bullets(summary),
        captioned(
            main, "correlation", "The first two tokens: the mean, and the last layer's spread."
        ),
        captioned(spread, "gamma", "The final correlation's mean and standard deviation."),
        Table("gamma", shown.drop(columns="samples"), f"From {gamma.samples[0]:,} paths each."),
        captioned(ablation, "ablation", "Without each of the three changes to attention."),
        captioned(
            stopping,
            "stopping",
            "Attention alone, from 100 times the covariance: when an eigenvalue first leaves "
            "[1e-4, 1e4], capped at 1. From so large a start a finite network's softmax "
            "saturates, which the SDE leaves out, so the two need not agree.",
        ),
    ]


@mpl.rc_context(STYLE)
def logdepth(tables: Tables) -> list[Block]:
    table = tables["logdepth"]
    figure, ((axes,),) = canvas(1, 1)
    _lines(axes, table.rename(columns={"problem": "model"}), "loops", "longest_solved", marker="o")
    axes.set_yscale("symlog", base=2, linthresh=1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.get_major_locator().set_params(integer=True)
    caption = (
        "The longest input up to which every answer was right, in symbols or nodes. The weights "
        "are set by construction, and are the same for every length and number of loops."
    )
    shown = table.round(4).rename(columns=lambda name: name.replace("_", " "))
    return [captioned(figure, "logdepth", caption), Table("logdepth", shown, caption)]
