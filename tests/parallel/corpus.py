"""Trains on a corpus on 8 simulated devices, and prints the losses and the test's score as JSON."""

import json
import sys

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 8)


def train(overrides):
    import wideattn
    from tests.studies import programs_for
    from wideattn.config.sweep import expand
    from wideattn.data import dataset
    from wideattn.data.batches import batches_for
    from wideattn.inference import evaluation

    run = expand(wideattn.load_study("corpus-small", overrides))[0]
    programs, data, losses = programs_for(run), dataset.load(run.study.data), []
    training = programs.training
    state = training.initial(np.int32(0))
    for batch in batches_for(data, programs.train, 0, range(6)):
        state, metrics = training.advance(state, [batch], *training.scalars(0, 3e-3))
        losses += [float(metrics["loss"]), float(metrics["gradient_norm"])]
    scored = evaluation.score(programs.inference, state.weights, data.test, "bits_per_byte")
    return [*losses, scored.scores["bits_per_byte"]]


if __name__ == "__main__":
    print(json.dumps([train(case) for case in json.loads(sys.argv[1])]))
