"""Telling a user's op from a built-in one of the same name: `user.relu` and `builtin.relu`."""

BUILT_IN, USER = "builtin", "user"

#: The ops that were built in at version 1 of the .dg format. Never add to these: a file may use any other bare name
#: for an op of its author's.
VERSION_1_NAMES = frozenset(
    """
    acos acos_grad acosh activation activation_grad adaptive_avg_pool adaptive_avg_pool_grad adaptive_max_pool
    adaptive_max_pool_grad adaptive_max_pool_indices add affine_grid all amax amax_grad amin amin_grad any argmax argmin
    argsort asin asin_grad asinh atan atan2 atan2_grad atanh attention attention_grad avg_pool avg_pool_grad batch_norm
    batch_norm_grad bessel_i bessel_i_grad binary_cross_entropy binary_cross_entropy_grad
    binary_cross_entropy_with_logits binary_cross_entropy_with_logits_grad bitwise_and bitwise_not bitwise_or
    bitwise_xor broadcast cast cdist cdist_grad ceil circular_pad circular_pad_grad clamp col2im concat constant
    contract conv conv_grad convolve copysign cos cosh cosh_grad cross_entropy cummax cummin cumprod cumsum
    cumulative_prod cumulative_prod_grad diagonal diagonal_grad diagonal_update dim div dropout dropout_grad elu
    elu_grad embedding embedding_bag embedding_bag_grad embedding_bag_indices embedding_bag_weights_grad embedding_grad
    equal erf erfc erfc_grad erfcx erfinv erfinv_grad exp expm1 expm1_grad floor floor_divide fmod fold
    fractional_max_pool fractional_max_pool_grad fractional_max_pool_indices frexp gather gelu gelu_grad glu glu_grad
    grid_sample grid_sample_grad group_norm group_norm_grad hardshrink hardshrink_grad hardsigmoid hardsigmoid_grad
    hardswish hardswish_grad hardtanh hardtanh_grad huber_loss huber_loss_grad hypot im2col index index_add index_copy
    index_put index_select index_select_grad instance_norm instance_norm_grad interpolate interpolate_grad iota kthvalue
    layer_norm layer_norm_grad ldexp leaky_relu leaky_relu_grad less lgamma lgamma_grad log log1p log_ndtr log_ndtr_grad
    log_sigmoid log_sigmoid_grad log_softmax log_softmax_grad logaddexp logcumsumexp logit logit_grad logsumexp
    logsumexp_grad masked_scatter masked_scatter_grad matmul max_pool max_pool_grad max_pool_indices max_unpool maximum
    maximum_grad mean mean_grad median minimum minimum_grad mish mish_grad mode mse_loss mse_loss_grad mul
    multi_margin_loss multi_margin_loss_grad multilabel_margin_loss multilabel_margin_loss_grad narrow narrow_grad
    narrow_update ndtri ndtri_grad nextafter nll_loss nll_loss_grad pad pdist pdist_grad polygamma polygamma_grad pow
    prelu prelu_grad prod prod_grad reduce_max reduce_sum reflection_pad reflection_pad_grad relu relu_grad remainder
    replication_pad replication_pad_grad reshape rms_norm rms_norm_grad roll round rrelu rrelu_grad scatter scatter_add
    scatter_reduce scatter_reduce_grad searchsorted segment_reduce segment_reduce_grad shift_left shift_right sigmoid
    sigmoid_grad sign silu silu_grad sin sinh sinh_grad slice smooth_l1_loss smooth_l1_loss_grad soft_margin_loss
    soft_margin_loss_grad softmax softmax_grad softplus softplus_grad softshrink softshrink_grad sort sqrt std std_grad
    stop_gradient sub sum tan tanh tanh_grad threshold threshold_grad tile topk transpose tril triu trunc trunc_divide
    unfold unfold_grad uniform var var_grad vector_norm vector_norm_grad weight_norm weight_norm_grad where window
    """.split()  # noqa: SIM905
)

#: What version 2 adds to those. Never add to these either.
VERSION_2_NAMES = frozenset({"scan", "cond", "read_size"})


def namespace_in_files(name: str, version: int = 1) -> str:
    """Whose op a bare name means in a graph's text, whatever has been defined or built in since."""
    return BUILT_IN if name in VERSION_1_NAMES or (version >= 2 and name in VERSION_2_NAMES) else USER
