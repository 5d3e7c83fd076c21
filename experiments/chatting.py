"""Chat models in llama.cpp: whether each answers a few plain questions, and then ends its turn.

python -m experiments.chatting OUT.csv llama/bin RUN...

A reply has at most 128 tokens, and is right if it has the word beside the question anywhere.
Each is made greedily, and at llama.cpp's default temperature.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import pandas as pd
from etils import epath

import wideattn
from experiments.against_llama_cpp import called
from wideattn.trained.export import export

QUESTIONS = {
    "What is the capital of France?": "paris",
    "What is the capital of Japan?": "tokyo",
    "Who wrote Hamlet?": "shakespeare",
    "What colour is a ripe banana?": "yellow",
    "Which planet do we live on?": "earth",
    "What is the opposite of hot?": "cold",
    "Which language is spoken in Italy?": "italian",
    "What do bees make?": "honey",
    "Which is the largest ocean?": "pacific",
    "What day comes after Monday?": "tuesday",
    "My name is Ada. What is my name?": "ada",
    "Say hello.": "hello",
}
TEMPERATURES = 0, 0.8
ENDED = "[end of text]"


def reply(programs: Path, model: str, question: str, temperature: float) -> str:
    chat = "--conversation", "--single-turn", "--jinja"
    options = *chat, "--temp", temperature, "--seed", 0, "-n", 128, "-c", 512
    done = called(programs / "llama-completion", "-m", model, "-p", question, "-t", 1, *options)
    return done.stdout.partition(question)[2].strip().removeprefix("assistant").strip()


def main(out: str, programs: str, *runs: str) -> None:
    rows = []
    for run in map(wideattn.load_run, runs):
        with tempfile.TemporaryDirectory() as scratch:
            model = export(run, "gguf", epath.Path(scratch), False, 0)[0]
            for temperature, question in itertools.product(TEMPERATURES, QUESTIONS):
                text = reply(Path(programs), model, question, temperature)
                rows.append(
                    {"run": run.name, "temperature": temperature, "question": question}
                    | {"right": QUESTIONS[question] in text.lower()}
                    | {"ended": text.endswith(ENDED), "reply": text.removesuffix(ENDED).strip()}
                )
    table = pd.DataFrame(rows)
    table.to_csv(out, index=False)
    print(table.groupby(["run", "temperature"], sort=False)[["right", "ended"]].sum())


if __name__ == "__main__":
    main(*sys.argv[1:])
