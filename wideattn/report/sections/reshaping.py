"""A study of reshaped models: what each loses for its speed, and how it was made."""

import pandas as pd

from wideattn.report.render.canvas import COLOURS, canvas, captioned
from wideattn.report.render.document import Block, Paragraph, Table
from wideattn.report.sections.tables import figure as rounded
from wideattn.results import reshaping
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings, Point


def _name(entry: Entry) -> str:
    return entry.run.model_name


def table(findings: Findings, point: Point) -> Table:
    rows = pd.DataFrame(
        [reshaping.row(entry, point, findings) for entry in point.entries],
        columns=["shape", "loss", "divergence", "agreement", "cache_mb"],
    )
    cells = rows[["shape"]].assign(loss=rows.loss.map(_nats), KL=rows.divergence.map(_nats))
    cells["same token"] = rows.agreement.map("{:.0%}".format, "ignore")
    caption = (
        "The loss, and the KL divergence from the source, are in nats a token of test text. The "
        "same token is the share of likeliest tokens that are the source's."
    )
    if rows.cache_mb.notna().any():
        cells["cache, MB"] = rows.cache_mb.map(rounded)
        caption += f" The cache holds {point.entries[0].run.study.data.length:,} tokens."
    return Table("answer", cells, caption)


def _nats(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.3f}"


def sections(findings: Findings) -> dict[str, list[Block]]:
    """By their titles. They are empty for a study that reshapes nothing."""
    made = [entry for entry in findings.entries if "reshaping" in entry.facts]
    return {
        "What each model writes": [_continuations(findings)] if findings.study.train.heals else [],
        "How each shape was made": [_methods(made), *map(_groups, made)] if made else [],
        "Where the source uses its depth": _depth(reshaping.layers(findings)),
    }


def _continuations(findings: Findings) -> Table:
    written = {_name(e): e.best_on_validation.result["continuations"] for e in findings.entries}
    rows = pd.DataFrame(written).T.reset_index(names="shape")
    caption = "Each heading is the start of a test text, below which is the likeliest continuation."
    return Table("continuations", rows, caption, is_prose=True)


def _methods(made: list[Entry]) -> Table:
    rows = []
    for entry in made:
        facts = entry.facts["reshaping"]
        rows.append(
            {"shape": _name(entry), "weights": f"{entry.facts['parameters']:,}"}
            | {name: _nats(scores["loss"]) for name, scores in facts["validation"].items()}
            | {"chosen": facts["method"]}
            | ({"healed": _nats(entry.mean_of("validation_loss"))} if entry.facts["steps"] else {})
        )
    caption = (
        "The loss on validation, in nats. Plain dropping leaves out a run of layers, and fits "
        "nothing. The other methods refit the layers that follow. reshaping.csv has test losses."
    )
    return Table("methods", pd.DataFrame(rows), caption)


def _groups(entry: Entry) -> Paragraph:
    groups = [one for one in entry.facts["reshaping"]["groups"] if len(one) > 1]
    spans = "; ".join(f"{one[0]} to {one[-1]}" for one in groups)
    if not groups:
        return Paragraph(f"{_name(entry)} has a layer for each of the source's.")
    return Paragraph(f"In {_name(entry)}, each of these spans of layers has become one: {spans}.")


def _depth(layers: pd.DataFrame) -> list[Block]:
    if layers.empty:
        return []
    drawing, ((turn, cost),) = canvas(1, 2, 2.4)
    turn.bar(layers.layer, layers.turn, color=COLOURS[0])
    turn.set(xlabel="layer", ylabel="turn of the stream, 1 − cosine")
    cost.bar(layers.layer, layers.cost, color=COLOURS[0])
    cost.set(xlabel="layer", ylabel="extra loss without it, nats")
    cost.set_yscale("symlog", linthresh=0.1)
    cost.yaxis.set_major_formatter("{x:g}")
    caption = "Each layer of the source, on a sample of the training text."
    return [captioned(drawing, "layers", caption)]
