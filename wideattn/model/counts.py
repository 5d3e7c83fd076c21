"""Parameters and FLOPs by formula. A compiler's count misses scanned layers."""

from wideattn.model.architecture import Architecture
from wideattn.model.attention import TYPES


def parameters(a: Architecture) -> int:
    mlp = 2 * a.width * a.mlp_dim + a.mlp_dim + a.width
    block = TYPES[a.attention].parameters(a) + mlp + 4 * a.width  # and two norms
    embedding = (a.vocabulary + 1) * a.width
    classifier = (a.width + 1) * a.classifier_dim + (a.classifier_dim + 1) * a.classes
    return a.layers * block + embedding + 2 * a.width + classifier


def forward_flops(a: Architecture, fast: bool) -> int:
    """Matrix products for one full-length example."""
    attention, n = TYPES[a.attention], a.positions
    mlp = 2 * a.width * a.mlp_dim
    block = attention.multiply_adds(a, n) + n * mlp
    last = attention.first_row_multiply_adds(a, n) + mlp if fast else block
    classifier = (a.width + a.classes) * a.classifier_dim
    return 2 * ((a.layers - 1) * block + last + classifier)


def step_flops(a: Architecture, batch: int) -> int:
    """The backward pass takes twice the forward's. Recomputation is not counted."""
    return 3 * batch_flops(a, batch)


def batch_flops(a: Architecture, batch: int) -> int:
    return batch * forward_flops(a, a.reads_one_row)
