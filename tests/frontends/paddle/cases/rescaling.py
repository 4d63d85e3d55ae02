"""Rescaling by a norm, simulated quantization, and small layers."""

from functools import partial
from itertools import chain

from tests.frontends.paddle.cases import case, chances, normal, on_kinks, single
from tests.frontends.paddle.programs import paddle

ops = paddle._C_ops


def spectral(dim, rounds, u, v):
    return case(
        f"spectral_norm-{dim}-{rounds}",
        lambda x, u, v: ops.spectral_norm(x, u, v, dim, rounds, 1e-3),
        "2 3 4",
        fixed_u=(normal, u),
        fixed_v=(normal, v),
    )


def quantizations():
    def moving(x, scale, total, count, is_test, rounding):
        results = ops.fake_quantize_dequantize_moving_average_abs_max(
            x, scale, total, count, 0.75, 4, is_test, rounding
        )
        return [results[0], *(each.detach() for each in results[1 : 1 if is_test else 4])]

    def with_scale(results):
        return [results[0], results[1].detach()]

    def state(rng, shape):
        return chances(rng, shape).astype("float32")

    def linear(x, scale, *, axis, rounding, observing):
        settings = dict(quant_axis=axis, bit_length=4, qmin=-8, qmax=7, round_type=rounding, is_test=True)
        settings["only_observer"] = observing

        def converted(name, x):
            if paddle.in_dynamic_mode():  # as in Paddle's own layers
                return getattr(paddle._legacy_C_ops, name)(x, scale, scale * 0, *chain(*settings.items()))
            return getattr(ops, name)(x, scale, scale * 0, scale[:1], scale[:1], *settings.values())[0]

        levels = converted("quantize_linear", x)
        return [levels, converted("dequantize_linear", levels)]

    for axis, rounding, observing in ((-1, 0, False), (0, 1, False), (1, 0, False), (-1, 1, True), (1, 0, True)):
        yield case(
            f"quantize_linear-{axis}-{rounding}-{observing}",
            partial(linear, axis=axis, rounding=rounding, observing=observing),
            fixed=(single, "3 3 W"),
            fixed_scale=(state, "1" if axis < 0 else "3"),
        )
    for rounding in (0, 1):
        yield case(
            f"quantize-{rounding}",
            lambda x, r=rounding: [*with_scale(ops.fake_quantize_dequantize_abs_max(x, 3, r))],
            "N H W",
            draw=single,
        )
        for axis in (0, 1):
            yield case(
                f"quantize-channels-{rounding}-{axis}",
                lambda x, r=rounding, a=axis: with_scale(ops.fake_channel_wise_quantize_dequantize_abs_max(x, 8, r, a)),
                "N H W",
                draw=single,
            )
        for is_test in (False, True):
            yield case(
                f"quantize-moving-{rounding}-{is_test}",
                lambda *inputs, t=is_test, r=rounding: moving(*inputs, t, r),
                "N H W",
                draw=single,
                **{f"fixed_{name}": (state, "1") for name in ("scale", "total", "count")},
            )


def fused_rms_norms():
    def normalized(x, residual, weight, shift, bias, *, extras):
        given = [each if name in extras else None for name, each in zip("brs", (bias, residual, shift))]
        results = ops.fused_rms_norm_quant(x, *given[:2], weight, given[2], 0.01, 1, -1.0, 0, 127.0, -100.0)
        return list(results[: 2 if "r" in extras else 1])

    inputs = {f"fixed_{name}": (single, "N 2 3") for name in "xr"} | {f"fixed_{name}": (single, "6") for name in "wsb"}
    for extras in ("", "s", "b", "r", "brs"):
        yield case(f"fused_rms_norm_quant-{extras}", partial(normalized, extras=extras), **inputs)


def gru_unit(activation, gate, origin):
    return case(
        f"gru_unit-{activation}-{gate}-{origin}",
        lambda x, h, w, b: paddle.utils.flatten(ops.gru_unit(x, h, w, b, activation, gate, origin))[-1],
        "N 6",
        "N 2",
        "2 6",
        b=(normal, "1 6"),
    )


QUICK = {"fused_rms_norm_quant-brs"}
CASES = [
    case("norm", lambda x: [paddle.utils.flatten(ops.norm(x, axis, 0.01, False))[0] for axis in (0, -1)], "N H W"),
    case("renorm", lambda x: [paddle.renorm(x, 2.0, 1, 3.0), paddle.renorm(x, 1.5, -1, 5.0)], "N H W"),
    case("renorm-1", lambda x: paddle.renorm(x, 1.0, 0, 3.0), "H 3"),
    case("clip_by_norm", lambda x: [ops.clip_by_norm(x, limit) for limit in (1.0, 99.0)], fixed=(single, "N W")),
    case("affine_channel", lambda x, y, z: ops.affine_channel(x, y, z, "NCHW"), "N 3 H W", "3", "3"),
    case("affine_channel-last", lambda x, y, z: ops.affine_channel(x, y, z, "NHWC"), "N H W 3", "3", "3"),
    spectral(0, 1, "2", "12"),
    spectral(1, 3, "3", "8"),
    spectral(1, 0, "3", "8"),
    *fused_rms_norms(),
    *quantizations(),
    case("add_position_encoding", lambda x: ops.add_position_encoding(x, 0.5, 2.0), "N H 6"),
    case("add_position_encoding-2", lambda x: ops.add_position_encoding(x, 0.5, 2.0), "N H 2"),
    case("fused_softmax_mask", ops.fused_softmax_mask, "N 2 H W", fixed=(on_kinks, "N 1 H W")),
    gru_unit(2, 1, False),
    gru_unit(3, 0, True),
    case(
        "cvm", lambda x, c: [ops.cvm(x, c, used) for used in (True, False)], "N 5", draw=chances, fixed=(chances, "N 2")
    ),
]
