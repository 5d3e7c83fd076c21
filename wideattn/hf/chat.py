"""The ids with which a checkpoint's chat template begins a conversation."""

import json
from datetime import date

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from wideattn.hf import hub, kept

_FIRST_WORD = "\x00"


def opening(source: str) -> list[int]:
    """The ids before the user's first word, and none without a template."""
    files = kept.of(source).files
    settings = json.loads(files.get(hub.TOKENISER_CONFIG, "{}"))
    template = files.get(kept.TEMPLATE) or settings.get("chat_template")
    if isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    if not template:
        return []
    # A template is a stranger's code. It gets transformers' options, but not its own filters.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    text = sandbox.from_string(template).render(
        messages=[{"role": "user", "content": _FIRST_WORD}],
        tools=None,
        documents=None,
        strftime_now=date(2025, 1, 1).strftime,  # not today's, so that a fit can be repeated
        **{role: hub.named_token(settings, role) or "" for role in ("bos_token", "eos_token")},
    )
    library = Tokenizer.from_str(files[hub.TOKENISER])
    library.no_padding()
    before = text.partition(_FIRST_WORD)[0].rstrip(" ")  # a space belongs to the next token
    return library.encode(before, add_special_tokens=False).ids
