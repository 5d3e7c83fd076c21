"""Trains on 8 simulated devices, in a process of its own, and prints what it saw as JSON."""

import json
import sys

import jax
import numpy as np
from etils import epath

jax.config.update("jax_num_cpu_devices", 8)


def train(shape, overrides, save_to=None):
    from tests.studies import programs_for, tiny
    from wideattn.config.sweep import expand
    from wideattn.data import dataset
    from wideattn.data.batches import training_batches
    from wideattn.profiling.roofline import traffic_of as traffic
    from wideattn.training.checkpoints import Checkpoints, Snapshot

    run = expand(tiny({"shapes": [shape], "train.batch": 16} | overrides))[0]
    programs, losses = programs_for(run), []
    state = programs.training.initial(np.int32(0))
    for batch in training_batches(dataset.load(run.study.data).train, programs.train, 0, range(10)):
        state, metrics = programs.training.advance(
            state, [batch], *programs.training.scalars(0, 3e-3)
        )
        losses.append(float(metrics["loss"].ravel()[0]))
    if save_to:
        with Checkpoints(epath.Path(save_to)) as checkpoints:
            checkpoints.save(10, Snapshot(state, state.weights))

    def shares(tree):
        """How many equal parts each array is in, by what the devices really hold."""
        parts = {k: {x.size // s.data.size for s in x.addressable_shards} for k, x in tree.items()}
        return {name: sorted(counts) for name, counts in parts.items()}

    return {
        "losses": losses,
        "weights": shares(state.weights),
        "moments": shares(state.optimiser[0].nu),
        "collectives": traffic(
            programs.training.step(programs.architecture.length).as_text()
        ).collectives,
        "sum": float(sum(np.abs(np.asarray(x, float)).sum() for x in state.weights.values())),
    }


if __name__ == "__main__":
    print(json.dumps([train(*case) for case in json.loads(sys.argv[1])]))
