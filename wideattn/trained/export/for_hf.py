"""The export for Hugging Face's transformers: a Llama, a Qwen2 or a Qwen3, and its tokeniser.

The files are those that transformers' `from_pretrained` reads, for the model and for its tokeniser,
with the weights as safetensors. A model that was pretrained keeps its source's own tokeniser files,
chat template and longest context.
"""

import safetensors.numpy
from etils import epath
from tokenizers import Tokenizer, decoders, models

from wideattn.config.keys import show
from wideattn.data.tasks import lm
from wideattn.data.tokens.subwords import Subwords
from wideattn.hf import hub, llama
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint
from wideattn.store import storage
from wideattn.store.owned import write_export
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun

_INSTEAD = "--format jax takes every model."
_OF_LLAMA = {
    "block": "llama",
    "attention": "softmax",
    "positions": "rotary",
    "ngrams": (),
    "convolution": 0,
}


def export(run: TrainedRun, out: epath.Path) -> list[str]:
    """Writes the export, and returns the names of its files."""
    if not (isinstance(run.tokeniser, Subwords) or run.task is lm.TASK):
        raise UserError(
            f"--format hf is for language models of the tasks corpus and lm, and {run.name} has "
            f'data.task = "{run.study.data.task}". {_INSTEAD}'
        )
    end = run.tokeniser.end if isinstance(run.tokeniser, Subwords) else None
    config, tensors = llama.checkpoint_of(as_a_llama(run), run.opening, end)
    files = {hub.WEIGHTS: safetensors.numpy.save(tensors, {"format": "pt"})}
    if not run.of_source:
        return write_export(out, files | _tokeniser_files(run), config)
    files |= {name: text.encode() for name, text in run.of_source.files.items()}
    return write_export(out, files, config | run.of_source.special_ids)


def as_a_llama(run: TrainedRun) -> Transformer:
    """The run's model in float32, with all the context that its source had."""
    config = run.architecture
    faults = [
        f"model.{name} = {show(getattr(config, name))}, where it needs {show(needed)}"
        for name, needed in _OF_LLAMA.items()
        if getattr(config, name) != needed
    ]
    if config.head_dim % 2:
        faults.append(f"model.head_dim = {config.head_dim}, where it needs an even number")
    if faults:
        raise UserError(f"Llama's format cannot hold {'; nor '.join(faults)}. {_INSTEAD}")
    changes = {
        "dtype": "float32",
        "length": run.of_source.positions if run.of_source else config.length,
    }
    if config.loop.repeats != 1:  # whose number may follow from the length
        changes["length"] = config.length
    return Blueprint(config.model_copy(update=changes)).model(run.weights)


def _tokeniser_files(run: TrainedRun) -> dict[str, bytes]:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": run.architecture.length,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        "split_special_tokens": True,  # as in training, a special token's name in a text is text
        "padding_side": "left",  # so that a batch of prompts can be continued
    }
    if isinstance(run.tokeniser, Subwords):
        definition, end = run.tokeniser.for_export(), run.tokeniser.end
        settings |= dict.fromkeys(("bos_token", "eos_token", "pad_token"), run.tokeniser.names[end])
        generating = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end)
    else:  # a byte's id is its value
        names = {f"<0x{byte:02X}>": byte for byte in range(256)}
        of_bytes = Tokenizer(models.BPE(names, [], byte_fallback=True))
        of_bytes.decoder = decoders.ByteFallback()
        definition, generating = of_bytes.to_str(), {"pad_token_id": 0}
        settings["pad_token"] = "<0x00>"
    barred = {"suppress_tokens": run.tokeniser.fillers} if run.tokeniser.fillers else {}
    return {
        hub.TOKENISER: definition.encode(),
        hub.TOKENISER_CONFIG: storage.as_json(settings).encode(),
        "generation_config.json": storage.as_json(generating | barred).encode(),
    }
