"""Shapes of equal size: how equal they are, and the loss against shape, FLOPs and time."""

import math

import pandas as pd
from scipy.optimize import brentq

from wideattn.config.schema import Study
from wideattn.config.sweep import Run, as_columns, at_point, untuned
from wideattn.report.render.document import Block, Figure, Heading, Paragraph, Table
from wideattn.report.sections.figures import Cost, against
from wideattn.results.findings import Findings

# Levine et al. (arXiv 2006.12467): depth L suits the width exp(a + b L).
_A, _B, _FITTED = 5.039, 0.0555, (6, 48)


def suggested_depth(weights: float) -> float:
    """Solves 12 L width² = weights."""
    return brentq(lambda depth: 12 * depth * math.exp(2 * (_A + _B * depth)) - weights, 0, 1000)


def suggestion(weights: int) -> Paragraph:
    depth = suggested_depth(weights)
    layers = f"{depth:.2g} layers" if depth >= 1 else "less than one layer"
    words = (
        f"For {weights:,} weights in the blocks, Levine et al.'s law for language models suggests "
        f"{layers} of width {math.exp(_A + _B * depth):,.0f}."
    )
    if not _FITTED[0] <= depth <= _FITTED[1]:
        words += " That is an extrapolation: they fitted depths {} to {}.".format(*_FITTED)
    return Paragraph(words)


def widths(study: Study, models: list[tuple[Run, int, int]]) -> Table:
    """The table of widths. `models` are deepest first, with their weights in blocks and in all."""
    rows = []
    held = [(run, total if run.study.hold == "total" else own) for run, own, total in models]
    for (run, weights), (_, in_blocks, total) in zip(held, models, strict=True):
        model, point = run.study.model, untuned(run.point)
        deepest = next(size for other, size in held if untuned(other.point) == point)
        budget = at_point(study, point).budget or deepest
        rows.append(
            as_columns(point)
            | {
                "shape": str(run.shape),
                "width": model.width,
                "MLP": model.mlp_dim,
                "width / layers": f"{model.width / run.shape.layers:.3g}",
                "weights": f"{in_blocks:,}",
                "in all": f"{total:,}",
                "off the budget": f"{weights / budget - 1:+.1%}",
            }
        )
    caption = (
        f"The widths chosen. The MLP keeps near the ratio model.mlp_dim / model.width = "
        f"{study.model.mlp_dim} / {study.model.width}. Weights are the blocks' matrices, without "
        f'embeddings and biases. The budget is of hold = "{study.hold}".'
    )
    return Table("widths", pd.DataFrame(rows), caption)


def section(findings: Findings) -> list[Block]:
    entries = findings.entries
    runs = [(e.run, e.facts["block_weights"], e.facts["parameters"]) for e in entries]
    return [Heading("Aspect ratio"), widths(findings.study, runs), _figure(findings)]


def _figure(findings: Findings) -> Figure:
    costs: dict[str, Cost] = {
        "width / layers": lambda e: {"": e.run.study.model.width / e.shape.layers},
        "training TFLOPs": lambda e: {"": e.training_tflops},
    }
    if findings.profile is not None:
        costs["training time, s"] = lambda e: {"": findings.seconds(e)}
    caption = (
        "Against shape and against the cost of a run, with 95% intervals. FLOPs are by formula, "
        "and time is the steps times the profile's median step."
    )
    return against(findings, costs, "aspect-ratio", caption)
