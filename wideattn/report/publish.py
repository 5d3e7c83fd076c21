"""Putting a report together and writing its files."""

from pathlib import PurePath

import matplotlib as mpl
import pandas as pd

from wideattn.report.render import formats
from wideattn.report.render.canvas import STYLE
from wideattn.report.render.document import Block, Folded, Paragraph, counted
from wideattn.report.sections import (
    answer,
    aspect,
    classes,
    collapse,
    decoding,
    differences,
    distillation,
    figures,
    law,
    reach,
    reshaping,
    tables,
    tests,
    tradeoff,
)
from wideattn.report.sections.across import across
from wideattn.report.sections.breakdowns import breakdowns
from wideattn.report.sections.method import method
from wideattn.report.sections.verdict import notes, verdict
from wideattn.results import findings, records
from wideattn.results import reshaping as of_reshaping
from wideattn.results.findings import Findings
from wideattn.results.recommendation import Recommendation, recommend
from wideattn.results.tests import tables as test_tables
from wideattn.results.tests import verdicts
from wideattn.results.tests.measures import Group, measures
from wideattn.store import storage
from wideattn.store.owned import Output
from wideattn.store.scored import Scored
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError


def report(folder: StudyFolder) -> pd.DataFrame:
    """Writes every file, shows the table and the verdict, and returns the results."""
    found = findings.read(folder)
    choice = recommend(found)
    results = records.results(found.outcomes)
    numbers = {"results": results, "comparison": records.comparison(found)}
    if found.points:
        numbers |= {"scores": records.scores(found), "likeness": records.similarity(found)}
    if found.points and reach.applies(found):
        numbers["positions"] = records.by_position(found.outcomes)
    if len(by_depth := records.by_depth(found)):
        numbers["depths"] = by_depth
    if len(found.trials):
        numbers["rates"] = found.trials
    if found.study.compare.control:
        numbers["effects"] = records.from_control(found)
    if len(layers := of_reshaping.layers(found)):
        numbers["layers"] = layers
    if found.study.train.heals and found.points:
        numbers["reshaping"] = of_reshaping.table(found)
    numbers |= test_tables.tables(verdicts.of_study(found), found.scored)
    files = {f"{name}.csv": storage.as_csv(rows) for name, rows in numbers.items()}
    files["recommendation.json"] = storage.as_json(choice.as_json())

    apart = [] if found.profile is None else tables.cost(found.profile)
    ladder = law.of_a_ladder(found)
    if ladder and ladder.facts:
        files["law.json"] = storage.as_json(ladder.facts)
    blocks, on_a_terminal = contents(found, choice, ladder)
    folder.write("report", files | formats.files(_title(found), blocks, apart))
    formats.show([*on_a_terminal, Paragraph(f"Report: {folder.path / 'report.html'}")])
    return results


@mpl.rc_context(STYLE)
def contents(
    found: Findings, choice: Recommendation, ladder: law.Ladder | None
) -> tuple[list[Block], list[Block]]:
    """The whole report, and the part that a terminal shows."""
    first = ladder.answer if ladder else answer.of_a_study(found, choice)
    if ladder:
        own = answer.qualifications(found, choice._replace(notes=()))
        own += [choice.sentence] if found.study.profile.budget_ms else []
        first = first._replace(qualifications=[*first.qualifications, *own])
    overview = across([found]) if "model.attention" in found.study.sweep else []
    table = [tables.accuracy(found)] if found.points else []
    # A law pools the points, so words on each would only repeat the tables, but for a budget.
    is_pooled = ladder and ladder.facts and not found.study.profile.budget_ms
    words = notes(found) if is_pooled else verdict(found)
    controlled, tested = differences.from_control(found), verdicts.of_study(found)
    of_tests = [*tests.sentence(tested), *tests.table(tested)]
    sections: dict[str, list[Block]] = {
        "The law": list(ladder.details) if ladder else [],
        "The verdict on each shape": [Paragraph(_terms(found)), *words, *table, *overview],
        "Against the control": controlled,
    }
    if tested:
        by_position = test_tables.by_position(tested, found.scored)
        sections["Tests"] = [*of_tests, tests.figure(tested, by_position)]
    if found.points:
        sections |= reshaping.sections(found)
        sections |= {} if found.study.train.heals else _of_trained_shapes(found, choice)
        sections |= _diagnostics(found)
    folded = [Folded(title, own) for title, own in sections.items() if own]
    # The first screen has only one point of a sweep.
    of_a_sweep = [*table, *controlled, *overview] if found.study.grid and not ladder else []
    before = [] if ladder else [*words, *of_a_sweep]
    return [first, *folded, *method(found)], [*before, *of_tests, Paragraph(""), first]


def _of_trained_shapes(found: Findings, choice: Recommendation) -> dict[str, list[Block]]:
    scores = [figures.accuracy(found), *differences.of_shapes(found), *distillation.section(found)]
    scores += reach.section(found) if reach.applies(found) else []
    scores += aspect.section(found) if found.study.has_equal_weights else []
    costs: list[Block] = [tradeoff.figure(found)] if any(map(found.latency, found.entries)) else []
    if found.profile is not None:
        costs += [tradeoff.table(found.profile), figures.cost(found)]
        costs += [figures.by_length(found, found.profile)] if found.study.profile.lengths else []
    return {
        found.metric.words.capitalize(): scores,
        "Latency and memory": [*costs, *decoding.section(found)],
        "Mistakes and confidence": _of_the_best_run(found, choice),
    }


def check_can_report_tests(out: StudyFolder, is_a_study: bool) -> None:
    if is_a_study:
        out.check_can_write_report()
    else:
        Output(out.path, "evaluate").check(f"{name}.csv" for name in test_tables.NAMES)


def report_tests(groups: list[Group], keys: list[str], out: StudyFolder) -> None:
    """Writes and shows how models that are not one study's compare, on the tests of `keys`."""
    scored = Scored(out.path)
    rows = verdicts.judged(measures(groups, scored, keys))
    numbers = test_tables.tables(rows, scored)
    out.write("evaluate", {f"{name}.csv": storage.as_csv(one) for name, one in numbers.items()})
    where = [Paragraph(f"\nScores: {out.path / 'tests.csv'}")] if "tests" in numbers else []
    formats.show([*tests.table(rows), *tests.sentence(rows), *where])


def _title(found: Findings) -> str:
    data = found.study.data
    name = PurePath(data.path).name if data.path else ""
    if found.study.train.heals:
        return f"A shallower {PurePath(str(found.study.model.pretrained)).name}, on {name}"
    return f"Wide or deep on {name or data.task}: {found.study.name}"


def _terms(found: Findings) -> str:
    shape = found.outcomes[0].run.shape
    words = (
        f"This study compares Transformers of several shapes on the same data. {shape} has "
        f"{counted(shape.layers, 'layer')} of {counted(shape.heads, 'attention head')} each. "
        "A baseline is a simpler model, which a Transformer should beat to be worth its cost."
    )
    has_fast = found.profile is not None and (found.profile.readout == "fast").any()
    return f"{words} {tradeoff.FAST_READOUT}" if has_fast else words


def _of_the_best_run(found: Findings, choice: Recommendation) -> list[Block]:
    """The recommended one, or else that of the shape that was best on validation."""
    if not found.points[0].has_labels:
        return []
    run = choice.outcome or max(found.entries, key=lambda entry: entry.merit).best_on_validation
    return [*classes.mistakes(run), *classes.trust(run)]


def _diagnostics(found: Findings) -> dict[str, list[Block]]:
    training: list[Block] = []
    if any(entry.facts["steps"] for entry in found.entries):
        training.append(figures.learning_curves(found))
    if not found.study.train.heals:
        training += [figures.compute(found), *collapse.section(records.correlations(found))]
    return {"The data, and scores by part of it": breakdowns(found), "Training": training}


def summary(folders: list[StudyFolder], out: StudyFolder) -> None:
    """One report across several studies."""
    if (out.path / "study.toml").exists():
        raise UserError(f"{out.path} is a study's own folder. Choose another --out.")
    studies = [findings.read(folder) for folder in folders]
    blocks = across(studies) or [Paragraph("No study has both a deep and a wide shape finished.")]
    files = formats.files("Wide or deep: " + ", ".join(f.study.name for f in studies), blocks)
    results = pd.concat(records.results(f.outcomes).assign(study=f.study.name) for f in studies)
    comparison = pd.concat(records.comparison(f).assign(study=f.study.name) for f in studies)
    files |= {"results.csv": storage.as_csv(results), "comparison.csv": storage.as_csv(comparison)}
    Output(out.path, "report --out").write(files)
    formats.show([*blocks, Paragraph(f"Report: {out.path / 'report.html'}")])
