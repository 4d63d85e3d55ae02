"""The composite ops: one framework-neutral vocabulary, for every rank, with a file for each family."""

from decomp.language.composite import COMPOSITES as _COMPOSITES
from decomp.language.composite import close_library as _close_library
from decomp.ops import written_out as _written_out  # importing it registers its formulas
from decomp.ops.activations import (
    activation,
    activation_grad,
    hardshrink,
    hardshrink_grad,
    hardsigmoid,
    hardsigmoid_grad,
    hardswish,
    hardswish_grad,
    hardtanh,
    hardtanh_grad,
    leaky_relu,
    leaky_relu_grad,
    prelu,
    prelu_grad,
    relu,
    relu_grad,
    softshrink,
    softshrink_grad,
    threshold,
    threshold_grad,
)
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
from decomp.ops.bessel import bessel_i, bessel_i_grad
from decomp.ops.bits import bitwise_and, bitwise_not, bitwise_or, bitwise_xor, shift_left, shift_right
from decomp.ops.classification import (
    cross_entropy,
    multi_margin_loss,
    multi_margin_loss_grad,
    multilabel_margin_loss,
    multilabel_margin_loss_grad,
    nll_loss,
    nll_loss_grad,
)
from decomp.ops.comparisons import clamp, maximum, maximum_grad, minimum, minimum_grad
from decomp.ops.convolution import conv, conv_grad
from decomp.ops.ctc import ctc_loss, ctc_loss_grad
from decomp.ops.cumulative import cummax, cummin, cumulative_prod, cumulative_prod_grad, logcumsumexp
from decomp.ops.distances import cdist, cdist_grad, pdist, pdist_grad
from decomp.ops.dot_attention import attention, attention_grad
from decomp.ops.elimination import (
    det,
    det_grad,
    inv,
    inv_grad,
    logdet,
    lu_factor,
    lu_factor_grad,
    lu_solve,
    slogdet,
    slogdet_grad,
    solve,
    solve_grad,
)
from decomp.ops.embeddings import (
    embedding,
    embedding_bag,
    embedding_bag_grad,
    embedding_bag_indices,
    embedding_bag_weights_grad,
    embedding_grad,
)
from decomp.ops.error_functions import (
    erfc,
    erfc_grad,
    erfcx,
    erfinv,
    erfinv_grad,
    log_ndtr,
    log_ndtr_grad,
    ndtri,
    ndtri_grad,
)
from decomp.ops.exponentials import (
    acosh,
    asinh,
    atanh,
    cosh,
    cosh_grad,
    expm1,
    expm1_grad,
    log1p,
    logaddexp,
    sinh,
    sinh_grad,
)
from decomp.ops.extrema import amax, amax_grad, amin, amin_grad
from decomp.ops.floats import copysign, frexp, ldexp, nextafter
from decomp.ops.fourier import fft, fft_grad, irfft, irfft_grad, rfft, rfft_grad
from decomp.ops.gamma import lgamma, lgamma_grad, polygamma, polygamma_grad
from decomp.ops.groups import grouped_matmul, grouped_matmul_grad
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
from decomp.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_grad,
    binary_cross_entropy_with_logits,
    binary_cross_entropy_with_logits_grad,
    huber_loss,
    huber_loss_grad,
    mse_loss,
    mse_loss_grad,
    smooth_l1_loss,
    smooth_l1_loss_grad,
    soft_margin_loss,
    soft_margin_loss_grad,
)
from decomp.ops.matrix import contract
from decomp.ops.matrix_exponential import matrix_exp, matrix_exp_grad
from decomp.ops.normalization import (
    batch_norm,
    batch_norm_grad,
    group_norm,
    group_norm_grad,
    instance_norm,
    instance_norm_grad,
    layer_norm,
    layer_norm_grad,
    rms_norm,
    rms_norm_grad,
    weight_norm,
    weight_norm_grad,
)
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
from decomp.ops.randomness import dropout, dropout_grad, rrelu, rrelu_grad
from decomp.ops.recurrence import recurrent, recurrent_grad
from decomp.ops.reductions import all, any, argmax, argmin, mean, mean_grad, prod, prod_grad, sum
from decomp.ops.reflections import qr, qr_grad, reflect
from decomp.ops.rounding import ceil, floor_divide, fmod, remainder, round, sign, trunc, trunc_divide
from decomp.ops.sampling import affine_grid, grid_sample, grid_sample_grad
from decomp.ops.scattering import scatter, scatter_reduce, scatter_reduce_grad
from decomp.ops.segments import segment_reduce, segment_reduce_grad
from decomp.ops.selection import (
    bincount,
    bincount_static,
    masked_select,
    masked_select_static,
    nonzero,
    nonzero_static,
    repeat_interleave,
    repeat_interleave_static,
    unique,
    unique_static,
)
from decomp.ops.smooth_activations import (
    elu,
    elu_grad,
    gelu,
    gelu_grad,
    glu,
    glu_grad,
    log_sigmoid,
    log_sigmoid_grad,
    logit,
    logit_grad,
    mish,
    mish_grad,
    sigmoid,
    sigmoid_grad,
    silu,
    silu_grad,
    softplus,
    softplus_grad,
    tanh_grad,
)
from decomp.ops.softmaxes import log_softmax, log_softmax_grad, logsumexp, logsumexp_grad, softmax, softmax_grad
from decomp.ops.sorting import kthvalue, median, mode, searchsorted, sort, topk
from decomp.ops.spectra import eigh, eigh_grad, pinv, pinv_grad, svd, svd_grad
from decomp.ops.spectrograms import istft, istft_grad, stft, stft_grad
from decomp.ops.statistics import std, std_grad, var, var_grad, vector_norm, vector_norm_grad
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
from decomp.ops.triangular import cholesky, cholesky_grad, solve_triangular, solve_triangular_grad
from decomp.ops.trigonometry import acos, acos_grad, asin, asin_grad, atan2, atan2_grad, hypot, tan

_close_library()

__all__ = [name for name in _COMPOSITES if name in globals()]
