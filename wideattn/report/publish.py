"""Putting a report together and writing its files."""

import pandas as pd

from wideattn import storage
from wideattn.errors import UserError
from wideattn.report import aspect, collapse, figures, formats, reach, tables
from wideattn.report.across import across
from wideattn.report.breakdowns import breakdowns
from wideattn.report.document import Heading, Paragraph
from wideattn.report.method import method
from wideattn.report.verdict import recommended, verdict
from wideattn.results import findings, likeness, records
from wideattn.results.folder import StudyFolder
from wideattn.results.recommendation import recommend


def report(folder: StudyFolder) -> pd.DataFrame:
    """Writes every file, shows the table and the verdict, and returns the results."""
    found = findings.read(folder)
    choice = recommend(found)
    storage.write_json(folder.path / "recommendation.json", choice.as_json())
    results, words = records.results(found.outcomes), [*verdict(found), recommended(choice)]
    numbers = {"results": results, "comparison": records.comparison(found)}
    if found.points:
        numbers |= {"scores": records.scores(found), "likeness": records.likeness(found)}
    if found.points and reach.applies(found):
        numbers["positions"] = records.by_position(found.outcomes)
    if len(by_depth := records.by_depth(found)):
        numbers["depths"] = by_depth
    for name, rows in numbers.items():
        storage.write_csv(folder.path / f"{name}.csv", rows)

    overview = across([found]) if "model.attention" in found.study.sweep else []
    heading = [Heading("By type")] if overview else []
    blocks, table = [*overview, *heading, *words], [tables.accuracy(found)] if found.points else []
    if found.points:
        blocks += [Heading(found.metric.words.capitalize()), *table, figures.accuracy(found)]
        blocks += reach.section(found) if reach.applies(found) else []
        blocks += aspect.section(found) if found.study.hold == "params" else []
    if found.profile is not None:
        blocks.append(Heading("Latency and memory"))
        blocks += [figures.cost(found)] if found.points else []
        if found.points and found.study.profile.lengths:
            blocks.append(figures.by_length(found, found.profile))
        blocks += tables.cost(found.profile)
    if found.points:
        blocks += [
            Heading("Learning curves"),
            figures.learning_curves(found),
            figures.compute(found),
        ]
        blocks += [*collapse.section(likeness.measured(found)), *breakdowns(found)]
    formats.write(folder.path, f"Wide or deep: {found.study.name}", blocks + method(found))
    formats.show([*table, *words, *overview, Paragraph(f"\nReport: {folder.path / 'report.html'}")])
    return results


def summary(folders: list[StudyFolder], out: StudyFolder) -> None:
    """One report across several studies."""
    if (out.path / "study.toml").exists():
        raise UserError(f"{out.path} is a study's own folder. Choose another --out.")
    studies = [findings.read(folder) for folder in folders]
    blocks = across(studies) or [Paragraph("No study has both a deep and a wide shape finished.")]
    formats.write(
        out.path, "Wide or deep: " + ", ".join(found.study.name for found in studies), blocks
    )
    results = pd.concat(records.results(f.outcomes).assign(study=f.study.name) for f in studies)
    comparison = pd.concat(records.comparison(f).assign(study=f.study.name) for f in studies)
    storage.write_csv(out.path / "results.csv", results)
    storage.write_csv(out.path / "comparison.csv", comparison)
    formats.show([*blocks, Paragraph(f"Report: {out.path / 'report.html'}")])
