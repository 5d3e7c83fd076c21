"""Parameters and FLOPs by formula. A compiler's count misses scanned layers."""

from itertools import pairwise

from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of


def parameters(a: Architecture) -> int:
    mlp = 2 * a.width * a.mlp_dim + a.mlp_dim + a.width
    block = type_of(a.attention).parameters(a) + mlp + 4 * a.width  # and two norms
    embedding = (a.vocabulary + 1) * a.width
    classifier = sum((rows + 1) * columns for rows, columns in pairwise(a.classifier_sizes))
    return a.layers * block + embedding + 2 * a.width + classifier


def forward_flops(a: Architecture, fast: bool) -> int:
    """Matrix products for one full-length example."""
    attention, n = type_of(a.attention), a.positions
    mlp = 2 * a.width * a.mlp_dim
    block = attention.multiply_adds(a, n) + n * mlp
    last = attention.first_row_multiply_adds(a, n) + mlp if fast else block
    classifier = sum(rows * columns for rows, columns in pairwise(a.classifier_sizes))
    return 2 * (a.inputs * ((a.layers - 1) * block + last) + classifier)


def step_flops(a: Architecture, batch: int) -> int:
    """The backward pass takes twice the forward's. Recomputation is not counted."""
    return 3 * batch_flops(a, batch)


def batch_flops(a: Architecture, batch: int) -> int:
    return batch * forward_flops(a, a.reads_one_row)
