"""Decodes on 8 simulated devices, in a process of its own, and prints what it saw as JSON."""

import json
import sys

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 8)


def decode(mesh):
    import wideattn
    from tests.studies import programs_for
    from wideattn.config.sweep import expand
    from wideattn.model.decoding import Sampling
    from wideattn.profiling.roofline import traffic_of as traffic

    settings = {"shapes": ["2x2"], "train.batch": 8, "model.ngrams": [2], "mesh": mesh}
    programs = programs_for(expand(wideattn.load_study("hops-small", settings))[0])
    weights, write = (
        programs.training.initial(np.int32(0)).weights,
        programs.decoding.writing(8, 24, True),
    )
    prompts = np.tril(np.random.default_rng(0).integers(1, 9, (8, 8), np.uint16))
    text = programs.decoding.reading(8, 8, 24, True)(weights, programs.layout.put(prompts, 8))
    sampling = Sampling(np.float32(1), np.arange(8, dtype=np.uint32), np.zeros(8, np.int32))
    text, tokens = write(weights, text, np.int32(10), sampling)
    keys = text.caches[0].keys
    return {
        "tokens": tokens.tolist(),
        "parts of the cache": keys.size // keys.addressable_shards[0].data.size,
        "collectives": traffic(write.as_text(), only_in_loops=True).collectives,
    }


if __name__ == "__main__":
    print(json.dumps([decode(mesh) for mesh in json.loads(sys.argv[1])]))
