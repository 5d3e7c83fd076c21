"""A checkpoint's files, from a folder or from the Hugging Face hub."""

import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from etils import epath

from wideattn.store import storage
from wideattn.system.errors import UserError

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CONFIG, WEIGHTS, TOKENISER = "config.json", "model.safetensors", "tokenizer.json"
TOKENISER_CONFIG, INDEX = "tokenizer_config.json", "model.safetensors.index.json"
VOCABULARY, ADDED_TOKENS = "vocab.txt", "added_tokens.json"  # an older BERT's tokeniser


def is_folder(name: str) -> bool:
    return storage.path_of(name).is_dir()


def file_of(source: str, file: str) -> epath.Path:
    """A file of `source`, which is a folder, or a name on the hub with any "@revision"."""
    if not is_folder(source):
        return _downloaded(source, file)
    if not (path := storage.path_of(source) / file).exists():
        raise _lacks(source, file)
    return path


def tokeniser_file(source: str) -> epath.Path:
    """An encoder's tokenizer.json, or else its vocab.txt."""
    found = optional(source, TOKENISER) or optional(source, VOCABULARY)
    return found or file_of(source, TOKENISER)  # which says what is wrong


def weight_files(source: str) -> list[epath.Path]:
    """Its one file of weights, or the several that its index names."""
    if whole := optional(source, WEIGHTS):
        return [whole]
    names = sorted(set(optional_json(source, INDEX).get("weight_map", {}).values()))
    if outside := [name for name in names if "/" in name]:
        raise UserError(f"{INDEX} of {source} names {outside[0]}, which is not in its folder.")
    return [file_of(source, name) for name in names or [WEIGHTS]]


def sha256(files: Iterable[epath.Path]) -> str:
    """The hash of the files, one after another."""
    hashed = hashlib.sha256()
    for file in files:
        with storage.reading(file) as stream:
            while block := stream.read(2**24):
                hashed.update(block)
    return hashed.hexdigest()


def optional(source: str, file: str) -> epath.Path | None:
    path = storage.path_of(source) / file if is_folder(source) else _if_on_the_hub(source, file)
    return path if path and path.exists() else None


def optional_json(source: str, file: str) -> dict[str, Any]:
    """The settings in a file that a checkpoint need not have."""
    settings = storage.read_json(path) if (path := optional(source, file)) else {}
    if not isinstance(settings, dict):
        raise UserError(f"{path} is damaged: it is not a JSON object.")
    return settings


def named_token(settings: dict[str, Any], role: str) -> str | None:
    """The token that a tokenizer_config.json has as "eos_token" or the like."""
    token = settings.get(role)
    return token["content"] if isinstance(token, dict) else token


@cache
def _if_on_the_hub(source: str, file: str) -> epath.Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        return _downloaded(source, file)
    except UserError as error:
        name, _, revision = source.partition("@")
        # The cache also remembers a file that a model lacks.
        if error.may_pass and not try_to_load_from_cache(name, file, revision=revision or None):
            raise UserError(
                f"The hub does not answer, and {source} may have a {file} that it needs. "
                "Try again later, or to go by the cache alone, set HF_HUB_OFFLINE=1.",
                may_pass=True,
            ) from None
        return None


def needs_token(source: str) -> bool:
    """Whether the hub refuses the weights to someone who has not logged in."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    name, _, revision = source.partition("@")
    try:
        get_hf_file_metadata(hf_hub_url(name, WEIGHTS, revision=revision or None), token=False)
    except errors.RepositoryNotFoundError:  # as a gated or a private model is
        return True
    except Exception as error:
        if (fault := _unreachable(name, WEIGHTS, error)).may_pass:
            raise fault from None
    return False


def pinned(name: str, revision: str | None) -> tuple[str, str | None]:
    """A source whose files will never change, and its commit. A folder has no commit."""
    if is_folder(name):
        return name, None
    # The hub's cache keeps a file in a folder that is named after its commit.
    commit = file_of(f"{name}@{revision}" if revision else name, CONFIG).parent.name
    return f"{name}@{commit}", commit


@cache
def _downloaded(source: str, file: str) -> epath.Path:
    """A file of a commit that is in the hub's cache is found without the network."""
    from huggingface_hub import errors, hf_hub_download  # slow to import

    name, _, revision = source.partition("@")
    instead = f'Give a folder, or a name such as "{EXAMPLE}".'
    try:
        return epath.Path(hf_hub_download(name, file, revision=revision or None))
    except errors.HFValidationError:
        raise UserError(f'"{name}" is neither a folder nor a name on the hub. {instead}') from None
    except errors.RevisionNotFoundError:
        raise UserError(f'{name} has no revision "{revision}". Leave model.revision out.') from None
    except errors.RemoteEntryNotFoundError:
        raise _lacks(name, file) from None
    except errors.RepositoryNotFoundError:
        raise UserError(
            f'"{name}" is neither a folder nor a model that the Hugging Face hub lets you read. '
            f"{instead} For a private or gated model, set HF_TOKEN."
        ) from None
    except Exception as error:  # the HTTP client's errors have no base in common with the hub's
        raise _unreachable(name, file, error) from None


def _unreachable(name: str, file: str, error: Exception) -> UserError:
    from huggingface_hub import constants

    cause = error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", 500)
    may_pass = not constants.HF_HUB_OFFLINE and (status >= 500 or status == 429)
    reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
    advice = "The hub or the network is at fault. Try again later" if may_pass else "Check the name"
    return UserError(
        f'Cannot get {file} of "{name}" from the Hugging Face hub ({reason}). {advice}, or give a '
        f"folder that holds {CONFIG}, {WEIGHTS} and {TOKENISER}.",
        may_pass,
    )


def _lacks(source: str, file: str) -> UserError:
    return UserError(
        f"{source} has no {file}. A checkpoint needs {CONFIG}, {WEIGHTS}, and {TOKENISER} or "
        f"{VOCABULARY}, which save_pretrained in transformers writes. Pickled weights are "
        "never read."
    )
