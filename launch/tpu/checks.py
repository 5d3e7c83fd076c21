"""What only the TPU launcher has to refuse before anything is rented."""

import re
from pathlib import Path

from launch import commands, preflight
from launch.commands import Command, Failed
from launch.studies import Queue
from launch.tpu import gcloud
from launch.tpu.hardware import CHIPS_A_HOST, Hardware
from launch.tpu.job import Job
from launch.tpu.session import Session
from wideattn.config.sweep import expand, models_of
from wideattn.hf import hub
from wideattn.system.errors import UserError


def name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", text):
        raise UserError(
            f'"{text}" cannot name a launch. Start with a letter, and use at most 40 lower-case '
            "letters, digits and hyphens."
        )
    return text


def bucket(out: str) -> str:
    if not re.fullmatch(r"gs://[^/]+(/.*)?", out) or re.search(r"[*?#\[\]]", out):
        raise UserError(
            f'--out "{out}" must be a folder in a bucket, such as gs://my-bucket/results, without '
            "the characters * ? # [ ]. The hosts' own disks go with the slice."
        )
    return out.rstrip("/")


def positive(option: str, value: float) -> float:
    if not 0 < value < 1e6:
        raise UserError(f"{option} must be above 0 and below a million, not {value:g}.")
    return value


def create_flags(flags: list[str]) -> list[str]:
    for flag in flags:
        if not flag.startswith("--"):
            raise UserError(f'--create takes one whole flag, as in --network=lab, not "{flag}".')
        if flag.startswith(("--node-", "--metadata-from-file", "--metadata=startup-script")):
            raise UserError(f"--create cannot take {flag}: the launcher needs it to delete slices.")
    return flags


def machines(hardware: Hardware, independent: bool) -> preflight.Machines:
    if independent and hardware.hosts > 1:
        return preflight.Machines("tpu", CHIPS_A_HOST)
    return preflight.Machines("tpu", hardware.chips, hardware.hosts)


def data_reaches_hosts(queue: Queue) -> None:
    for study in queue.values():
        for run in expand(study):
            data, train = run.study.data, run.study.train
            paths = {"data.path": data.path, "data.extra_texts": data.extra_texts}
            paths["train.teacher"] = None if train.teacher_shape else train.teacher
            for key, path in paths.items():
                if path and not path.startswith("gs://"):
                    raise UserError(
                        f'The hosts cannot read {key} = "{path}". Upload it with '
                        f"`gcloud storage cp --recursive`, and --set {key}=gs://..."
                    )
            folder = run.study.model.pretrained
            if folder and not run.study.model.revision and not folder.startswith("gs://"):
                raise UserError(
                    f'The hosts cannot read model.pretrained = "{folder}". Give a name on the '
                    "hub, or upload the folder and --set model.pretrained=gs://..."
                )
            tokeniser = run.study.data.tokeniser
            if tokeniser and Path(tokeniser).expanduser().exists():
                raise UserError(
                    f'The hosts cannot read data.tokeniser = "{tokeniser}". Upload it, and '
                    "--set data.tokeniser=gs://..."
                )
    from_the_hub = {study.data.tokeniser for study in queue.values() if study.model.revision}
    for source in filter(None, from_the_hub):
        if not hub.is_folder(source) and hub.needs_token(source):
            raise UserError(
                f"{source} is gated or private, and the hosts have no token for the hub. Download "
                "it, upload the folder, and --set model.pretrained=gs://..."
            )


def code_reaches_hosts(queue: Queue) -> None:
    runs = [run for study in queue.values() for run in models_of(study)]
    for name in {name for run in runs for name in run.own_code.values()}:
        if not name.startswith(("wideattn.", "optax:", "optax.")):
            raise UserError(
                f'The hosts get only the package, and so not "{name}". Move its module into '
                f'the folder wideattn/, and name it "wideattn.{name}".'
            )


def gcloud_is_installed() -> None:
    commands.require("gcloud", "Install the Google Cloud CLI and run `gcloud auth login`.")


def permitted(command: Command, action: str) -> str:
    try:
        return commands.with_retries(command, pause=0.5)
    except Failed as error:
        raise UserError(f"Cannot {action}. {error}") from None


def name_is_free(job: Job, session: Session) -> None:
    # An earlier launch of this name may be in another zone, and its record is about to go.
    for one in [job, session.job()] if session.exists else [job]:
        listing = permitted(gcloud.list_slices(one), f"list the slices in {one.zone}")
        for other, state in gcloud.states(listing).items():
            if re.fullmatch(rf"{job.name}(-[0-9a-f]{{6}})?", other):
                raise UserError(
                    f"{other} already exists in {one.zone} ({state}). Choose another name; or, if "
                    f"it was launched from here, use `tpu watch {job.name}` or `tpu delete`."
                )
