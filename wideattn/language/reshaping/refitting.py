"""One new layer in place of a group of the source's, fitted so that it gives their stream."""

from collections.abc import Callable

import jax

from wideattn.language.reshaping import regression
from wideattn.language.reshaping.branches import Branch, Layer, side_by_side
from wideattn.language.reshaping.groups import Group
from wideattn.language.reshaping.streams import Streamer, Streams


class Refitter:
    """It goes up the layers with two streams: the source's, and the new model's."""

    def __init__(
        self, streamer: Streamer, source: Callable[[int], Layer], embedded: Streams
    ) -> None:
        self._streamer, self._source = streamer, source
        self._theirs = self._ours = embedded

    def pass_unchanged(self, group: Group) -> None:
        """While every layer so far is the source's own, the two streams are one."""
        self._ours = self._theirs = self._streamer.after(self._source(*group.replaces), self._ours)

    def pass_finished(self, group: Group, layer: Layer) -> None:
        for index in group.replaces:
            self._theirs = self._streamer.after(self._source(index), self._theirs)
        self._ours = self._streamer.after(layer, self._ours)

    def fitted(self, group: Group, units: tuple[int, int]) -> Layer:
        """The next layer, with so many units of attention and of the MLP."""
        attentions, mlps, attended = list[Branch](), list[Branch](), self._theirs
        for index in group.replaces:
            layer, before = self._source(index), self._theirs
            between = self._streamer.after(layer.attention, before)
            self._theirs = self._streamer.after(layer.mlp, between)
            if index in group.draws_on:
                attentions.append(layer.attention)
                mlps.append(layer.mlp)
                attended = jax.tree.map(lambda x, a, b: x + (a - b), attended, between, before)
        for index in (one for one in group.draws_on if one not in group.replaces):
            # Another layer gives what it adds, so here it starts from adding nothing.
            attention, mlp = (one._replace(writes=0 * one.writes) for one in self._source(index))
            attentions.append(attention)
            mlps.append(mlp)
        # Attention is to give what theirs gave, and the MLP all the rest.
        attention = self._branch(side_by_side(attentions), units[0], attended)
        return Layer(attention, self._branch(side_by_side(mlps), units[1], self._theirs))

    def _branch(self, pool: Branch, units: int, target: Streams) -> Branch:
        _, size, width = pool.writes.shape
        moments = self._streamer.moments(pool, self._ours, target)
        moments = moments.toward(pool.writes.reshape(-1, width))
        kept = regression.most_useful(moments, size, units)
        writes = moments.of(regression.inputs_of(kept, size)).solved()
        branch = pool.only(kept)._replace(writes=writes.reshape(units, size, width))
        self._ours = self._streamer.after(branch, self._ours)
        return branch
