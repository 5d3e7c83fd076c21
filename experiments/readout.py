"""How much faster is the fast readout? The paper's 1x48, inference at batch 1, interleaved."""

from functools import partial

import numpy as np

import wideattn
from wideattn.config.sweep import expand
from wideattn.profiling import hardware, latency
from wideattn.study.models import programs_for


def main() -> None:
    run = expand(wideattn.load_study("imdb-byte", {"shapes": ["1x48"], "mesh.data": 1}))[0]
    fast, full = (programs_for(run, fast_readout=choice) for choice in (True, False))
    weights = fast.initial(np.int32(0)).weights
    tokens = fast.layout.put(np.random.default_rng(0).integers(1, 257, (1, 1000), np.uint16), 1)
    calls = [partial(p.inference(1), p.freeze(weights), tokens) for p in (fast, full)]
    print(f"largest difference in logits: {np.abs(calls[0]() - calls[1]()).max():.1e}")
    quick, slow = np.median(latency.interleaved("Timing", calls, 50, 60), 1)
    print(f"fast {quick:.2f} ms, full {slow:.1f} ms: {slow / quick:.0f} times")
    print(f"{hardware.describe(fast.layout.device)}; {hardware.software()}")


if __name__ == "__main__":
    main()
