"""What a run keeps of a pretrained language model beside its weights, for its exports."""

from typing import Any

from pydantic import BaseModel
from tokenizers import Tokenizer

from wideattn.hf import hub, language_config

GENERATION, TEMPLATE = "generation_config.json", "chat_template.jinja"
_FILES = (hub.TOKENISER, hub.TOKENISER_CONFIG, "special_tokens_map.json", GENERATION, TEMPLATE)


class Kept(BaseModel):
    positions: int
    """Its longest context, which a run's windows may be far shorter than."""
    special_ids: dict[str, Any]
    """Those of its config.json, such as `eos_token_id`, which may be a list."""
    files: dict[str, str]


def of(source: str) -> Kept:
    found, config = language_config.read(source), hub.optional_json(source, hub.CONFIG)
    paths = {name: hub.optional(source, name) for name in _FILES}
    return Kept(
        positions=found.positions,
        special_ids={key: config.get(key) for key in ("bos_token_id", "eos_token_id")},
        files={name: path.read_text("utf-8-sig") for name, path in paths.items() if path},
    )


def start_ids(source: str) -> list[int]:
    """The ids that a checkpoint's tokeniser puts before every text."""
    library = Tokenizer.from_str(hub.file_of(source, hub.TOKENISER).read_text("utf-8-sig"))
    library.no_padding()
    found = library.encode("a")
    return found.ids[: [*found.special_tokens_mask, 0].index(0)]
