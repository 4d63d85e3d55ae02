"""Judging a node by what the passes that are still to come will make of it."""

import primitives as p
from decomp.decomposition.limits.contents import is_contraction
from decomp.decomposition.limits.folding import Tables
from decomp.decomposition.limits.indices import in_i32
from decomp.decomposition.limits.layout import as_channels_last, has_to_be_channels_last
from decomp.decomposition.limits.precision import in_dtype
from decomp.decomposition.target import Target
from decomp.lowerings.ranks import can_merge_axes
from primitives import Node
from primitives.ir.types import I32


class Judge:
    """Which nodes a target will accept in the end. The passes run in the order of these methods."""

    def __init__(self, target: Target) -> None:
        self._target, self._limits = target, target.limits
        self._tables = Tables() if target.wants_tables else None

    def before_precision(self, node: Node) -> bool:
        dtype = self._limits.compute_dtype
        return self.before_layout(in_dtype(node, dtype) if dtype and is_contraction(node) else node)

    def before_layout(self, node: Node) -> bool:
        if self._limits.layout and self._target.has(node.op) and has_to_be_channels_last(node):
            node = as_channels_last(node)
        return self._accepts(node, at_any_rank=can_merge_axes(node.op) or node.op is p.reshape)

    def before_ranks(self, node: Node) -> bool:
        """A reshape to many axes merges with the one after it."""
        return self._accepts(node, at_any_rank=node.op is p.reshape)

    def before_indices(self, node: Node) -> Node:
        return in_i32(node) if self._limits.index_dtype is I32 else node

    def _accepts(self, node: Node, *, at_any_rank: bool) -> bool:
        if self._tables is not None and self._tables.is_folded(node):
            return True
        limits = self._limits._replace(max_rank=None) if at_any_rank else self._limits
        return self._target.has(node.op) and not self._target.objections(self.before_indices(node), limits)
