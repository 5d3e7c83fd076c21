"""Putting a report together and writing its files."""

import pandas as pd

from wideattn import storage
from wideattn.report import figures, findings, formats, records, tables
from wideattn.report.document import Block, Figure, Heading, Paragraph, Table
from wideattn.report.method import method
from wideattn.report.verdict import verdict
from wideattn.study.folder import StudyFolder


def report(folder: StudyFolder) -> pd.DataFrame:
    """Writes every file, shows the table and the verdict, and returns the results."""
    found = findings.read(folder)
    results, words = records.results(found.outcomes), verdict(found)
    storage.write_csv(folder.path / "results.csv", results)
    storage.write_csv(folder.path / "comparison.csv", records.comparison(found))

    blocks, table = list(words), [tables.accuracy(found)] if found.points else []
    if found.points:
        blocks += [Heading("Accuracy"), *table, figures.accuracy(found)]
    if found.profile is not None:
        blocks.append(Heading("Latency and memory"))
        blocks += [figures.cost(found)] if found.points else []
        blocks += tables.cost(found.profile)
    if found.points:
        blocks += [Heading("Learning curves"), figures.learning_curves(found)]
    write(folder, f"Wide or deep: {found.study.name}", blocks + method(found))
    formats.show([*table, *words, Paragraph(f"\nReport: {folder.path / 'report.html'}")])
    return results


def write(folder: StudyFolder, title: str, blocks: list[Block]) -> None:
    for block in blocks:
        if isinstance(block, Figure):
            storage.write(folder.path / "figures" / f"{block.name}.png", block.png)
            storage.write(folder.path / "figures" / f"{block.name}.pdf", block.pdf)
        elif isinstance(block, Table):
            storage.write(folder.path / "tables" / f"{block.name}.tex", formats.latex(block))
    storage.write(folder.path / "report.md", formats.markdown(title, blocks))
    storage.write(folder.path / "report.html", formats.html(title, blocks))
