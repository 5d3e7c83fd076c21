"""Parameters and FLOPs by formula. A compiler's count misses scanned layers."""

from itertools import pairwise

from wideattn.model import tables
from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of


def parameters(a: Architecture) -> int:
    mlp = 2 * a.width * a.mlp_dim + a.mlp_dim + a.width
    norms = 2 * a.width * {"pre-ln": 2, "parallel": 1}.get(a.block, 0)
    block = type_of(a.attention).parameters(a) + mlp + norms
    embedding = (a.vocabulary + a.has_cls + a.longest * (a.positions == "learned")) * a.width
    classifier = sum((rows + 1) * columns for rows, columns in pairwise(a.classifier_sizes))
    return a.layers * block + embedding + 2 * a.width + classifier


def forward_flops(a: Architecture, fast: bool) -> int:
    """Matrix products for one full-length example."""
    attention, n = type_of(a.attention), a.longest
    mlp = 2 * a.width * a.mlp_dim
    block = attention.multiply_adds(a, n) + n * mlp
    last = attention.first_row_multiply_adds(a, n) + mlp if fast else block
    classifier = sum(rows * columns for rows, columns in pairwise(a.classifier_sizes))
    encoder = (len(a.order) - 1) * block + last
    return 2 * (a.inputs * encoder + classifier * (1 if a.has_cls else n))


def step_flops(a: Architecture, batch: int) -> int:
    """The backward pass takes twice the forward's. Recomputation is not counted."""
    if a.reads_one_row and tables.pays(a, batch * a.inputs, a.longest, a.dropout > 0):
        return 3 * _by_tables(a, batch, kept=False)
    return 3 * batch * forward_flops(a, a.reads_one_row)


def inference_flops(a: Architecture, batch: int) -> int:
    if tables.worth_keeping(a):
        return _by_tables(a, batch, kept=True)
    return batch * forward_flops(a, a.reads_one_row)


def _by_tables(a: Architecture, batch: int, kept: bool) -> int:
    rows, n, probes = a.vocabulary + 1, a.longest, 2 * a.width * a.heads * a.head_dim
    building = 0 if kept else probes + a.width * (rows * n + (rows + n) * a.heads)
    saved = probes + a.width * a.heads * (n - rows)  # scores are looked up; tokens are summed
    return batch * (forward_flops(a, True) - 2 * a.inputs * saved) + 2 * building
