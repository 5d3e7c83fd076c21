"""Real programs, lowered for an accelerator on the CPU. They are neither compiled nor run."""

import json
import sys
from dataclasses import replace

import jax

from tests.studies import tiny
from wideattn.config.sweep import expand
from wideattn.parallel import kernel_choice
from wideattn.parallel.sizes import Machine
from wideattn.profiling.described import cudnn_assumed
from wideattn.training.programs import Programs
from wideattn.training.spec import resolve

CALLS = {"cudnn": "__cudnn$fmhaSoftmax", "splash": "tpu_custom_call"}


def planned(run, platform):
    run = run.changed(train={"epochs": None})  # which would need the data
    spec = resolve(run, Machine(platform, jax.device_count(), capability=9.0))
    return replace(spec, tries_kernel=False)


def kernel_in(run, platform, training):
    """The kernel in the training step or in inference, which must be the one that is recorded."""
    programs = Programs(planned(run, platform), jax.devices())
    a = programs.architecture
    if training:
        program = programs.training.program(a.length)
    else:
        program = programs.inference.logits(run.study.train.batch, a.length)
    with cudnn_assumed():
        text = program.lower("cuda" if platform == "gpu" else platform).as_text()
    recorded = kernel_choice.used(programs.architecture, programs.execution, training)
    for kernel, call in CALLS.items():
        assert (call in text) == (kernel == recorded)
    return recorded


def kernels_of_tiny(settings, platform):
    """In training and in inference, with settings that a fused kernel takes."""
    fused = {"shapes": ["2x2"], "model.head_dim": 8, "model.attention_dropout": 0}
    run = expand(tiny(fused | settings))[0]
    return [kernel_in(run, platform, training) for training in (True, False)]


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    print(json.dumps([kernels_of_tiny(*case) for case in json.loads(sys.argv[1])]))
