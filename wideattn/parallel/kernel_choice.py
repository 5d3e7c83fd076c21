"""Which kernel of softmax attention a model gets on a platform, and why not the fused one."""

from wideattn.model.architecture import Architecture
from wideattn.model.attention import traits_of
from wideattn.model.attention.kernels import FUSED
from wideattn.model.execution import Execution
from wideattn.system.errors import UserError


def chosen(config: Architecture, asked: str, platform: str, capability: float | None = None) -> str:
    """What `model.kernel` comes to. `capability` is an NVIDIA GPU's, if one is at hand."""
    if asked == "blocked":
        return "blocked"
    if asked == "auto":
        kernel = FUSED.get(platform)
        if kernel and not _obstacles(kernel, config, platform, capability, training=False):
            return kernel
        return "blocked"
    if obstacles := _obstacles(asked, config, platform, capability, training=True):
        raise UserError(f'model.kernel = "{asked}" {obstacles[0]}. "auto" takes what can run.')
    return asked


def why_not_fused(config: Architecture, asked: str, platform: str, capability: float | None) -> str:
    """A sentence for each thing that keeps the platform's fused kernel out of training."""
    kernel = FUSED.get(platform)
    if not kernel or not traits_of(config).is_softmax or config.in_training.full_layers == 0:
        return ""
    obstacles = _obstacles(kernel, config, platform, capability, training=True)
    if asked == "blocked":
        obstacles.append('is turned off; set model.kernel = "auto"')
    return " ".join(f"It {obstacle}." for obstacle in obstacles)


def _obstacles(
    kernel: str, config: Architecture, platform: str, capability: float | None, training: bool
) -> list[str]:
    if kernel != FUSED.get(platform):
        return [f"does not run on a {platform.upper()}"]
    if not traits_of(config).is_softmax:
        return [f"is for softmax attention, not {config.attention}"]
    if kernel == "cudnn" and capability is not None and capability < 8:
        return ["needs an NVIDIA GPU of compute capability 8.0 or more"]
    obstacles = []
    if kernel == "cudnn" and config.dtype != "bfloat16":
        obstacles.append('needs bfloat16; set model.dtype = "bfloat16"')
    if kernel == "cudnn" and (config.head_dim % 8 or config.head_dim > 128):
        obstacles.append("needs a model.head_dim of up to 128 that is a multiple of 8")
    if training and config.dropout_in_kernel:
        obstacles.append(
            "has no dropout of its own for model.attention_dropout; "
            "set model.shared_attention_dropout = true"
        )
    return obstacles


def used(config: Architecture, execution: Execution, training: bool) -> str:
    """The kernel that a program really holds: "none" if no layer scores every pair."""
    config = config.in_training if training else config
    if not traits_of(config).has_kernel or config.full_layers == 0:
        return "none"
    return "blocked" if training and config.dropout_in_kernel else execution.kernel
