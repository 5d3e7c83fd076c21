"""Whether a shape's tokens have all become one vector, which would make it lose unfairly."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from wideattn.report.render.canvas import COLOURS, canvas, captioned
from wideattn.report.render.document import Block, Heading, Table
from wideattn.results.records import Measured

COLLAPSED = 0.99
_WHEN = {"initial": "at initialisation", "trained": "after training"}
_MOST_COLUMNS = 9
_MEANING = (
    "The mean correlation between an example's tokens, and the effective rank of their correlation "
    "matrix, (Σλ)² / Σλ². Layer 0 is the embedding, and a long input is cut to 1,024 tokens."
)


def warnings(found: list[Measured]) -> Iterator[str]:
    for name, when, by_layer in found:
        correlation = np.asarray(by_layer["correlation"])
        # A trained model may pool its tokens in the last layer, where nothing is lost by it.
        judged = correlation[:-1] if when == "trained" else correlation
        if (judged > COLLAPSED).any():
            yield (
                f"{name} has collapsed {_WHEN[when]}: from layer {(judged > COLLAPSED).argmax()}, "
                f"its tokens' correlation is above {COLLAPSED}, so later layers cannot tell them "
                "apart. Compare it with another model.block before blaming depth."
            )


def by_layer_table(found: list[Measured]) -> Table:
    depth = max(len(one.by_layer["rank"]) for one in found) - 1
    shown = set(np.linspace(0, depth, _MOST_COLUMNS).round().astype(int))
    rows = [
        {"shape": name}
        | {
            str(layer): f"{by_layer['correlation'][layer]:.2f}, {by_layer['rank'][layer]:.1f}"
            for layer in range(len(by_layer["rank"]))
            if layer in shown
        }
        for name, _, by_layer in found
    ]
    caption = f"By layer at initialisation, on random tokens. {_MEANING}"
    return Table("likeness", pd.DataFrame(rows), caption)


def section(found: list[Measured]) -> list[Block]:
    if not found:
        return []
    names = list(dict.fromkeys(one.name for one in found))
    rows: dict[str, dict[str, str]] = {name: {"shape": name} for name in names}
    figure, grid = canvas(2, 2, height=2.3, sharex=True, sharey="row")
    for name, when, by_layer in found:
        turn, colour = divmod(names.index(name), len(COLOURS))
        style = {"color": COLOURS[colour], "ls": ("-", "--", ":", "-.")[turn % 4], "marker": "."}
        for axes, key in zip(grid[:, list(_WHEN).index(when)], by_layer, strict=True):
            axes.plot(by_layer[key], label=name if len(names) <= 14 else None, **style)
            axes.set(xlabel="layer", ylabel=key)
            axes.xaxis.get_major_locator().set_params(integer=True)
            axes.label_outer()
            rows[name][f"{key}, {when}"] = f"{by_layer[key][-1]:.2f}"
    for axes, title in zip(grid[0], _WHEN.values(), strict=True):
        axes.set_title(title)
    return [
        Heading("How alike the tokens become"),
        captioned(
            figure, "likeness", f"{_MEANING} Means over seeds, on a few validation examples."
        ),
        Table("likeness", pd.DataFrame(rows.values()), "The same, after the last layer."),
    ]
