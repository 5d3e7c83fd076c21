"""Prints the largest gap between our hidden states and those of transformers, for real models."""

import json

import jax
import numpy as np
import transformers

import wideattn
from wideattn.data.tokens import encoders

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "6x12",
    "google-bert/bert-base-uncased": "12x12",
    "distilbert/distilbert-base-uncased": "6x12",
    "FacebookAI/roberta-base": "12x12",
    "FacebookAI/xlm-roberta-base": "12x12",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "12x12",
}
LONG = "I ordered my new card over two weeks ago, and it still hasn't arrived at the café. "
INPUTS = [
    ["Why was I charged  twice? ካርዴ የት ነው 你好"],
    [LONG * 3],
    ["A fine film.", "Dull!"],
    [LONG * 2, LONG * 2],
]
LENGTH = 32


def gap(name, shape):
    study = wideattn.load_study("finetune", {"model.pretrained": name, "shapes": [shape]})
    tokeniser, tokens = encoders.load(study.data.tokeniser, LENGTH), np.zeros((4, LENGTH), int)
    for row, texts in zip(tokens, INPUTS, strict=True):
        ids = tokeniser.encode(texts)[0][:LENGTH]
        row[: len(ids)] = ids
    ours = jax.jit(lambda model: model.hidden_states(tokens)[-1])(
        wideattn.build_model(study, shape)
    )

    options = {"max_length": LENGTH + 1, "padding": "max_length", "truncation": True}
    given = [texts[0] if len(texts) == 1 else tuple(texts) for texts in INPUTS]
    batch = transformers.AutoTokenizer.from_pretrained(name)(given, return_tensors="pt", **options)
    ids, padding = batch["input_ids"][:, 1:].numpy(), tokeniser.table.padding
    np.testing.assert_array_equal(np.where(ids == padding, 0, ids), tokens)
    theirs = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state.detach()
    return float(abs(ours - theirs.numpy())[batch["attention_mask"].numpy() == 1].max())


if __name__ == "__main__":
    print(json.dumps({name: gap(name, shape) for name, shape in MODELS.items()}))
