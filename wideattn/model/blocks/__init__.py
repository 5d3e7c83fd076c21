"""Blocks: a file each, behind the interface of `Block`."""

import pkgutil

from wideattn.model.blocks.base import Block, MlpBlock
from wideattn.model.blocks.llama import Llama
from wideattn.model.blocks.parallel import Parallel
from wideattn.model.blocks.post_ln import PostLN
from wideattn.model.blocks.pre_ln import PreLN
from wideattn.model.dropout import Site
from wideattn.model.layers import Dense, LayerNorm
from wideattn.model.settings import blocks as settings

__all__ = [
    "Block",
    "Dense",
    "LayerNorm",
    "Llama",
    "MlpBlock",
    "Parallel",
    "PostLN",
    "PreLN",
    "Site",
]

BLOCKS: dict[str, type[Block]] = {
    name: pkgutil.resolve_name(f"{__name__}.{row.home}") for name, row in settings.BLOCKS.items()
}


def type_of(name: str) -> type[Block]:
    """One of the table, or a user's own as "module:Class"."""
    if name in BLOCKS:
        return BLOCKS[name]
    found = pkgutil.resolve_name(name)
    if not (isinstance(found, type) and issubclass(found, Block)):
        raise ValueError(f"{name} must be a subclass of wideattn.model.blocks.Block.")
    if found.after_attention is Block.after_attention and found.has_usual_form():
        raise ValueError(f"{name} must define after_attention(self, x, attended, context).")
    return found
