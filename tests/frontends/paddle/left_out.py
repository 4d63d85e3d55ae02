"""Why a gradient op of Paddle's is in no case. The sweep fails for one that is neither right nor listed here."""

#: For each reason, the ops without their `_grad`.
REASONS = {
    "Paddle writes the gradient with forward ops, so no program holds it.": """
        as_complex as_real assign cast conj exponential_ flip print reverse scale sign split split_with_num unbind
    """,
    "Paddle's backward pass stops at the forward op, so no program holds it.": "assign_out_",
    "Only eager mode subscripts with it. A program has `gather_nd` and `index_put`.": """
        index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor
    """,
    "Paddle has no CPU kernel to compare with.": """
        batch_fc correlation cudnn_lstm depthwise_conv2d_bias depthwise_conv3d_bias fast_ln fast_rms_norm flash_attn
        flash_attn_qkvpacked flash_attn_unpadded flash_attn_v3 flash_attn_v3_varlen flash_attn_varlen_qkvpacked
        flashmask_attention flashmask_attention_v2 fused_attention fused_batch_norm_act
        fused_bias_dropout_residual_layer_norm fused_bn_add_activation fused_dot_product_attention fused_dropout_add
        fused_feedforward fused_gate_attention fused_gemm_epilogue fused_partial_rope fused_rms_norm_ext
        fused_rms_norm_quant fused_rotary_position_embedding fused_softmax_mask_upper_triangle max_pool2d_v2
        max_with_index memory_efficient_attention min_with_index rank_attention resnet_basic_block resnet_unit
        rms_norm sparse_attention weight_only_linear cal_aux_loss moe_combine moe_combine_auto moe_combine_no_weight
        moe_gate_dispatch moe_gate_dispatch_auto moe_gate_dispatch_partial_nosoftmaxtopk moe_gate_dispatch_permute
    """,
    "It exchanges data between the devices of a distributed run.": """
        c_concat c_softmax_with_cross_entropy c_softmax_with_multi_label_cross_entropy global_gather global_scatter
        margin_cross_entropy mp_allreduce_sum sync_batch_norm
    """,
    "It gives a sparse gradient (selected rows), which a graph cannot hold.": """
        embedding_sparse lookup_table_sparse nce_sr sparse_weight_embedding_sparse
    """,
    "Despite its name, it is an optimizer's update from a sparse gradient.": """
        adagrad_dense_param_sparse adam_dense_param_sparse momentum_dense_param_sparse rmsprop_dense_param_sparse
        sgd_dense_param_sparse sgd_sparse_param_sparse
    """,
    "It works on sequences whose lengths travel beside the tensor (LoD), which a graph does not keep.": """
        fused_seqpool_cvm gru im2sequence lod_reset lstm match_matrix_tensor pyramid_hash sequence_conv
        sequence_expand sequence_pool sequence_softmax
    """,
    "It is left from the old program format: Python has no call that puts it in a program.": """
        fused_elemwise_activation fused_elemwise_add_activation legacy_matmul legacy_reshape lookup_table lrn nce
        partial_concat partial_sum row_conv soft_relu sparse_weight_embedding
    """,
    "It switches Paddle's own checks for NaN.": "disable_check_model_nan_inf enable_check_model_nan_inf",
    "No primitive reads the bits of one dtype as another.": "view_dtype",
    "We have no eigenvalues of a matrix that is not symmetric.": "eig",
    "No forward op has it as its gradient.": "straight_through_estimator",
}

LEFT_OUT = {f"{name}_grad": reason for reason, names in REASONS.items() for name in names.split()}
