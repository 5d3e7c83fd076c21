"""A checkpoint's files, from a folder or from the Hugging Face hub."""

from functools import cache

from etils import epath

from wideattn import storage
from wideattn.errors import UserError

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
CONFIG, WEIGHTS, TOKENISER = "config.json", "model.safetensors", "tokenizer.json"


def is_folder(name: str) -> bool:
    return storage.path_of(name).is_dir()


def file_of(source: str, file: str) -> epath.Path:
    """`source` is a folder, or a name on the hub with "@revision" if it has one."""
    if not is_folder(source):
        return _downloaded(source, file)
    if not (path := storage.path_of(source) / file).exists():
        raise _lacks(source, file)
    return path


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
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, OSError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f'Cannot get {file} of "{name}" from the Hugging Face hub ({cause}). Check the name '
            f"and the network, or give a folder that holds {CONFIG}, {WEIGHTS} and {TOKENISER}."
        ) from None


def _lacks(source: str, file: str) -> UserError:
    return UserError(
        f"{source} has no {file}. A checkpoint needs {CONFIG}, {WEIGHTS} and {TOKENISER}, which "
        "save_pretrained in transformers writes. Pickled weights are never read."
    )
