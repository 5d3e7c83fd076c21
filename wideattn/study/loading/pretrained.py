"""A study of a pretrained model, with the settings that its checkpoint decides."""

import math
from collections.abc import Collection

from wideattn.config.keys import Settings, flatten, settings_of, show, validate
from wideattn.config.schema import OF_EQUAL_WEIGHTS, OF_SHAPES, Study
from wideattn.config.shapes import Shape
from wideattn.data.tasks import task_of
from wideattn.data.tokens import encoders, subwords
from wideattn.hf import checkpoint, hub, kept, language_config
from wideattn.hf.checkpoint import Checkpoint
from wideattn.hf.language_config import LanguageConfig
from wideattn.system.errors import UserError

_SHARES = (0.9, 0.8, 2 / 3)  # of the source's layers, in the shapes that are made by default


def with_checkpoint(study: Study, given: Collection[str] = ()) -> Study:
    """The study with its checkpoint fetched and checked, so that no run fails for lack of it.

    `given` are the keys that the command sets.
    """
    if not study.model.pretrained:
        return study
    source, revision = hub.pinned(study.model.pretrained, study.model.revision)
    if task_of(study.data.task).is_corpus:
        decided, sha256 = _of_language_model(study, source, given)
    else:
        decided, sha256 = _of_encoder(study, source)
    if study.model.sha256 not in (None, sha256):
        raise UserError(
            f"The files of {study.model.pretrained} have the hash {sha256}, and model.sha256 is "
            f"{study.model.sha256}. Give the checkpoint that it names, or remove that setting."
        )
    decided |= {"model.revision": revision, "model.sha256": sha256, "data.tokeniser": source}
    return validate(flatten(study.model_dump(exclude_unset=True)) | decided)


def _of_encoder(study: Study, source: str) -> tuple[Settings, str]:
    found = checkpoint.read(source)
    _check_shapes(study, found)
    decided = {f"model.{name}": value for name, value in found.settings().items()}
    folded_layers = study.family[0].heads // found.shape.heads
    if "hold" in study.sweep and folded_layers > 1:
        raise UserError(f"A sweep over hold needs the unfolded shape, {found.shape}, in shapes.")
    if study.hold == "heads+mlp":  # model.mlp_dim is the deepest shape's
        decided["model.mlp_dim"] *= folded_layers
    _check_agrees(study, decided)
    decided["data.length"] = _length(study, found)
    found.weights(encoders.load(source, study.data.length).table)
    return decided, found.sha256()


def _of_language_model(study: Study, source: str, given: Collection[str]) -> tuple[Settings, str]:
    from wideattn.hf.language_weights import LanguageWeights  # JAX is slow to import

    found, name = language_config.read(source), study.model.pretrained
    # A preset's sizes give way, and the user's own are refused.
    if {"parameters", "sizes", "depths", "aspect_ratios"} & {*given, *study.sweep}:
        raise UserError(
            f"{name} is {found.shape}, and keeps its width. Leave out the sizes, and give shapes."
        )
    decided = flatten({"model": found.settings})
    if study.model.pretrained_sizes:  # as in a run's own settings, which have that run's MLP
        del decided["model.mlp_dim"]
    decided["model.pretrained_sizes"] = (*found.shape, found.settings["mlp_dim"])
    decided["compare.reference"] = str(found.shape)
    _check_agrees(study, decided)
    shapes = _shapes_from(found, study)
    length = study.data.length if "data.length" in given else 1
    if (asked := max(study.sweep.get("data.length", [length]))) > found.positions:
        raise UserError(
            f"data.length = {asked} is beyond {found.limit} = {found.positions} of {name}."
        )
    decided |= dict.fromkeys((*OF_SHAPES, "parameters", "sizes", "width_multiple"))
    decided |= {"shapes": list(map(str, shapes)), "hold": "none", "data.ids": found.ids}
    decided["data.length"] = min(study.data.length, found.positions)
    subwords.of_checkpoint(found)
    decided["data.start"] = kept.start_ids(source)
    return decided, LanguageWeights(found).sha256()


def _shapes_from(found: LanguageConfig, study: Study) -> list[Shape]:
    """The source's own shape, and those that are to be made from it."""
    source, name, model = found.shape, study.model.pretrained, study.model
    others = [] if study.chooses_shapes else study.family
    if study.train.heals and not others:
        others = [Shape(max(round(share * source.layers), 1), source.heads) for share in _SHARES]
    others = [shape for shape in dict.fromkeys(others) if shape != source]
    step = found.settings["queries_per_key"]
    for shape in others:
        if shape.layers > source.layers or shape.heads > source.total_heads:
            raise UserError(
                f"{shape} cannot be made of {name}, which is {source}: a shape has at most its "
                "layers, and in each at most all of its heads."
            )
        if shape.heads % step:
            raise UserError(
                f"{shape} cannot be made of {name}, in which {step} heads share a key: neither "
                "transformers nor llama.cpp can hold a part of such a group. "
                f"{shape.layers}x{step * math.ceil(shape.heads / step)} can."
            )
    swept = {"model.ngrams", "model.convolution", "model.loop.repeats"} & study.sweep.keys()
    if others and (model.ngrams or model.convolution or model.loop.repeats != 1 or swept):
        raise UserError("A reshaped model has no model.ngrams, model.convolution or model.loop.")
    return [source, *others]


def _check_agrees(study: Study, decided: Settings) -> None:
    settings, given = settings_of(study), flatten(study.model_dump(exclude_unset=True))
    for key, value in decided.items():
        own = study.sweep.get(key, [settings[key]] if key in given else [])
        if other := [one for one in own if one not in (value, None)]:
            raise UserError(
                f"{key} is {show(other[0])}, and {study.model.pretrained} needs {show(value)}. "
                "Leave the setting out."
            )


def _check_shapes(study: Study, found: Checkpoint) -> None:
    layers, heads = found.shape
    for hold in study.sweep.get("hold", [study.hold]):
        if hold in OF_EQUAL_WEIGHTS:
            raise UserError(
                f'hold = "{hold}" changes the width, which pretrained weights cannot follow. '
                'Use "heads", "heads+mlp" or "none".'
            )
        # So many layers, each of which is so many of the checkpoint's side by side.
        sizes = [(n, k) for n in range(layers, 0, -1) for k in range(layers // n, 0, -1)]
        possible = [Shape(n, k * heads) for n, k in sizes if hold == "none" or n * k == layers]
        for shape in study.family:
            if shape not in possible:
                hint = "" if hold == "none" else ' With hold = "none", top layers can be dropped.'
                raise UserError(
                    f"{shape} cannot be made of {study.model.pretrained}, which is {found.shape}, "
                    f'under hold = "{hold}". These can: {", ".join(map(str, possible))}.{hint}'
                )


def _length(study: Study, found: Checkpoint) -> int:
    most = found.positions - 1  # CLS takes one
    length = study.data.length if "length" in study.data.model_fields_set else most
    for asked in study.sweep.get("data.length", [length]):
        if asked > most:
            raise UserError(
                f"data.length = {asked} is beyond the {found.positions} positions of "
                f"{study.model.pretrained}. With CLS, it can be at most {most}."
            )
    return length
