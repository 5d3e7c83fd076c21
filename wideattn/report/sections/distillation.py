"""Each student beside its teacher: what it learned from, and what that cost."""

from typing import Any

import numpy as np
import pandas as pd

from wideattn.config.sweep import as_columns
from wideattn.report.render.document import Block, Heading, Paragraph, Table
from wideattn.report.sections.tables import figure
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings

_CAPTION = (
    "Means over seeds. TFLOPs are those of one run, as if every text had the full length. The "
    "students of one teacher pay for its training and its labelling only once."
)


def section(findings: Findings) -> list[Block]:
    rows = [
        as_columns(point.settings) | _row(entry, findings)
        for point in findings.points
        for entry in point.entries
        if "teacher" in entry.facts
    ]
    if not rows:
        return []
    words = (
        "A student learns its teacher's logits in place of the labels. Its shape can represent at "
        "least what it scores, but may learn less from the labels alone."
    )
    table = Table("distillation", pd.DataFrame(rows, dtype=object), _CAPTION)
    return [Heading("Teacher and students"), Paragraph(words), table]


def _row(entry: Entry, findings: Findings) -> dict[str, Any]:
    metric, teachers = findings.metric, [one.result["teacher"] for one in entry.seeds.values()]
    scores = [teacher["test"] for teacher in teachers]
    training, labelling = (
        np.mean([teacher[name] for teacher in teachers]) / 1e12
        for name in ("training_flops", "labelling_flops")
    )
    return {
        "student": str(entry.shape),
        f"test, {metric.unit}": metric.number(entry.test.mean),
        "teacher": str(entry.run.study.train.teacher_shape or teachers[0]["run"]),
        f"its test, {metric.unit}": "" if None in scores else metric.number(np.mean(scores)),
        "texts": ", ".join(f"{count:,} {kind}" for kind, count in teachers[0]["texts"].items()),
        "TFLOPs of the teacher": figure(training),
        "of labelling": figure(labelling),
        "of the student": figure(entry.training_tflops - training - labelling),
        "in all": figure(entry.training_tflops),
    }
