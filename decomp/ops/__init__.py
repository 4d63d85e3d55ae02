"""The composite ops: one framework-neutral vocabulary, for every rank, with a file for each family."""

from decomp.composite import COMPOSITES as _COMPOSITES
from decomp.ops.adaptive_pooling import (
    adaptive_avg_pool,
    adaptive_avg_pool_grad,
    adaptive_max_pool,
    adaptive_max_pool_grad,
    adaptive_max_pool_indices,
    fractional_max_pool,
    fractional_max_pool_grad,
    fractional_max_pool_indices,
    max_unpool,
)
from decomp.ops.convolution import conv, conv_grad
from decomp.ops.cumulative import cummax, cummin, cumulative_prod, cumulative_prod_grad, logcumsumexp
from decomp.ops.embeddings import (
    embedding,
    embedding_bag,
    embedding_bag_grad,
    embedding_bag_indices,
    embedding_bag_weights_grad,
    embedding_grad,
)
from decomp.ops.extrema import amax, amax_grad, amin, amin_grad
from decomp.ops.indexing import (
    index,
    index_add,
    index_copy,
    index_put,
    index_select,
    index_select_grad,
    masked_scatter,
    masked_scatter_grad,
)
from decomp.ops.interpolation import interpolate, interpolate_grad
from decomp.ops.matrix import contract
from decomp.ops.padding import (
    circular_pad,
    circular_pad_grad,
    reflection_pad,
    reflection_pad_grad,
    replication_pad,
    replication_pad_grad,
)
from decomp.ops.patches import col2im, im2col, unfold, unfold_grad
from decomp.ops.pooling import avg_pool, avg_pool_grad, max_pool, max_pool_grad, max_pool_indices
from decomp.ops.sampling import affine_grid, grid_sample, grid_sample_grad
from decomp.ops.scattering import scatter, scatter_reduce, scatter_reduce_grad
from decomp.ops.segments import segment_reduce, segment_reduce_grad
from decomp.ops.sorting import kthvalue, median, mode, searchsorted, sort, topk
from decomp.ops.structure import (
    diagonal,
    diagonal_grad,
    diagonal_update,
    narrow,
    narrow_grad,
    narrow_update,
    roll,
    tile,
    tril,
    triu,
)

__all__ = [name for name in _COMPOSITES if name in globals()]
