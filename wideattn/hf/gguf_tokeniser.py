"""A tokenizer.json as llama.cpp takes it, which knows a pre-tokeniser only by a name."""

import json
import re
from typing import Any

from gguf import GGUFWriter, TokenType

from wideattn.system.errors import UserError

Parts = dict[str, Any]
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# By the steps that split a text, and by whether a word that is a token skips the merges.
_NAMES = {
    (("as GPT-2",), False): "gpt-2",
    (("each digit", "as GPT-2"), False): "smollm",
    ((_WORDS.replace("NUMBER", r"\p{N}"), "to bytes"), False): "qwen2",
    ((_WORDS.replace("NUMBER", r"\p{N}{1,3}"), "to bytes"), True): "llama-bpe",
}
_SPACE = "\u2581"


def add(writer: GGUFWriter, definition: str, names: list[str], fillers: tuple[int, ...]) -> None:
    """Adds the tokens, by their ids, and how a text is cut into them."""
    parts = json.loads(definition)
    model, types = parts["model"], [TokenType.NORMAL] * len(names)
    if model["type"] != "BPE":
        raise _unknown(f"is a {model['type']} model")
    merges = [one.split(" ") if isinstance(one, str) else one for one in model["merges"]]
    for token in parts["added_tokens"]:
        types[token["id"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    for number in fillers:
        types[number] = TokenType.UNUSED
    if model.get("byte_fallback"):
        _add_sentencepiece(writer, parts, names, merges)
        for number, name in enumerate(names):
            if re.fullmatch(r"<0x[0-9A-F]{2}>", name):
                types[number] = TokenType.BYTE
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_name_of(parts))
        # It refuses a file without merges, so a model of bytes gets one that no text has.
        writer.add_token_merges([" ".join(pair) for pair in merges] or ["<no> <merge>"])
    writer.add_token_list(names)
    writer.add_token_types(types)


def _steps(part: Parts | None) -> list[Parts]:
    if part and part["type"] == "Sequence":
        return part.get("pretokenizers") or part.get("normalizers") or []
    return [part] if part else []


def _name_of(parts: Parts) -> str:
    def described(step: Parts) -> str:
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            return "as GPT-2" if step.get("use_regex", True) else "to bytes"
        if step["type"] == "Digits" and step["individual_digits"]:
            return "each digit"
        if step["type"] == "Split" and step["behavior"] == "Isolated":
            return step["pattern"].get("Regex", "")
        return step["type"]

    # Qwen's composes accents, which llama.cpp leaves as they are in Qwen's own files too.
    if others := [step["type"] for step in _steps(parts["normalizer"]) if step["type"] != "NFC"]:
        raise _unknown(f"normalises text with {others[0]}")
    steps = tuple(map(described, _steps(parts["pre_tokenizer"])))
    if not (name := _NAMES.get((steps, bool(parts["model"].get("ignore_merges"))))):
        raise _unknown("splits text in another way")
    return name


def _add_sentencepiece(
    writer: GGUFWriter, parts: Parts, names: list[str], merges: list[list[str]]
) -> None:
    """As of Llama 2 and Mistral. llama.cpp joins the pieces whose token has the best score."""
    steps = [*_steps(parts["normalizer"]), *_steps(parts["pre_tokenizer"])]
    is_usual = all(step["type"] in ("Prepend", "Replace", "Metaspace") for step in steps)
    if not is_usual or _SPACE not in str(steps) or any(step.get("split") for step in steps):
        raise _unknown("splits text in another way")
    ranks = {first + second: rank for rank, (first, second) in reversed(list(enumerate(merges)))}
    writer.add_tokenizer_model("llama")
    writer.add_token_scores([-float(ranks.get(name, len(merges))) for name in names])
    writer.add_add_space_prefix(
        any(s["type"] == "Prepend" or s.get("prepend_scheme", "never") != "never" for s in steps)
    )
    if (unknown := parts["model"].get("unk_token")) in names:
        writer.add_unk_token_id(names.index(unknown))


def _unknown(how: str) -> UserError:
    return UserError(
        f"The model's tokeniser {how}, so llama.cpp would give a text other ids. --format gguf "
        "takes those of GPT-2, SmolLM, Llama, Mistral 7B and Qwen, and wideattn's own. --format hf "
        "takes any."
    )
