"""`wideattn export DIR`: whatever a study recommends."""

from etils import epath

from wideattn.config.keys import Settings
from wideattn.results import findings
from wideattn.results.recommendation import recommend
from wideattn.store.owned import write_export
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import say, warn
from wideattn.system.errors import UserError
from wideattn.trained import export
from wideattn.trained.run import TrainedRun


def ship(
    study: StudyFolder,
    form: str,
    out: epath.Path | None,
    calibrated: bool,
    abstain_below: float,
    overrides: Settings,
) -> list[epath.Path]:
    """Writes the export, and returns its files. `overrides` may say where the data is now."""
    found = findings.read(study)
    choice = recommend(found)
    if not (outcome := choice.outcome or choice.best_shape):
        best = max(found.entries, key=lambda entry: entry.merit, default=None)
        way_out = (
            f" The best run on validation is {best.best_on_validation.folder.path}." if best else ""
        )
        raise UserError(
            f"{study.path} recommends nothing, so give one run. {choice.reason}{way_out}"
        )
    if choice.pending:
        warn(f"the recommendation is provisional: {'; '.join(choice.pending)}")
    say(f"The study recommends {outcome.run.name if choice.outcome else choice.choice}")
    if found.study.train.heals and "reshaping" not in outcome.result:
        say("That is the source as it was. To export a shallower model, give its run's folder.")
    run, folder = TrainedRun(outcome.folder), out or study.path / export.FORMATS[form].folder
    module = export.module_for(form, folder)
    has_script = form == "onnx" and module.has_script(run)
    if choice.outcome and not has_script:
        if overrides:
            raise UserError("--set is for the ONNX export of texts. No other export reads data.")
        return export.export(run, form, folder, calibrated, abstain_below)
    if not has_script:
        raise UserError(
            f"The study recommends the baseline {choice.choice}, and only a classifier of texts "
            f"is exported, with --format onnx. The best shape's run is {outcome.folder.path}."
        )
    from wideattn.classify.onnx.recommended import checked_export  # ONNX is an extra

    made = checked_export(study, choice, run, overrides, calibrated, abstain_below)
    return [folder / name for name in write_export(folder, *made)]
