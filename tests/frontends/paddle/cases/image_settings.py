"""Pooling, padding and sampling, with the settings that `images.py` leaves at their defaults."""

import itertools

from tests.frontends.paddle.cases import (
    F,
    case,
    single,
)


def pools():
    def pool(name, *settings, shape="N 2 H W", **keywords):
        label = "-".join([name, *map(str, [*settings, *(f"{key}={each}" for key, each in keywords.items())])])
        return case(label, lambda x: getattr(F, name)(x, *settings, **keywords), shape)

    paddings = ["SAME", "VALID", 1, [1, 0, 0, 1], [0, 2, 2, 0]]
    for padding, ceil_mode, exclusive in itertools.product(paddings, (False, True), (False, True)):
        if not (ceil_mode and padding in ("VALID", [0, 2, 2, 0])):
            yield pool("avg_pool2d", 3, 2, padding, ceil_mode=ceil_mode, exclusive=exclusive)
            if exclusive:
                yield pool("max_pool2d", 3, 2, padding, ceil_mode=ceil_mode)
    yield pool("avg_pool2d", 2, 2, "SAME", exclusive=False)
    yield pool("avg_pool2d", 2, 2, divisor_override=3)
    yield pool("avg_pool2d", 3, 2, "SAME", exclusive=False, data_format="NHWC", shape="N H W 2")
    yield pool("avg_pool1d", 4, 3, "SAME", exclusive=False, shape="N 2 H")
    yield pool("avg_pool3d", 2, 2, "SAME", exclusive=False, shape="N 2 D H W")
    yield pool("avg_pool3d", 3, 2, 1, ceil_mode=True, exclusive=False, shape="N 2 D H W")
    yield pool("max_pool2d", 3, 2, 1, return_mask=True, ceil_mode=True)
    yield pool("max_pool2d", 2, 2, "SAME", return_mask=True)
    yield pool("max_pool1d", 3, 2, 1, return_mask=True, shape="N 2 H")
    yield pool("max_pool3d", 2, 2, 1, return_mask=True, shape="N 2 D H W")
    for kind in ("avg", "max"):
        yield pool(f"adaptive_{kind}_pool1d", 4, shape="N 2 H")
        yield pool(f"adaptive_{kind}_pool2d", [None, 3])
        yield pool(f"adaptive_{kind}_pool2d", [2, None])
        yield pool(f"adaptive_{kind}_pool2d", [11, 1])
        yield pool(f"adaptive_{kind}_pool3d", [2, None, 3], shape="N 2 D H W")
    yield pool("adaptive_avg_pool2d", [None, 2], data_format="NHWC", shape="N H W 2")
    yield pool("adaptive_max_pool2d", [4, 3], return_mask=True)
    yield pool("pad", [-1, 2, 1, -2])
    yield pool("pad", [1, 2], "replicate", data_format="NCL", shape="N 2 H")
    yield pool("pad", [1, 2, 0, 1, 2, 1], "circular", data_format="NDHWC", shape="N D H W 2")
    yield pool("pad", [1, 2], value=3.0)
    yield pool("pad", [1, 0, 0, 2], pad_from_left_axis=False, shape="H W")
    yield pool("unfold", 2, 1, 1, 2)
    yield pool("fold", [4, 5], 2, 2, 1, 2, shape="2 8 6")
    yield pool("affine_grid", [2, 1, 3, 1], False, shape="2 2 3")
    yield pool("affine_grid", [2, 1, 2, 3, 4], shape="2 3 4")
    yield pool("pixel_shuffle", 2, "NHWC", shape="N H W 8")
    yield pool("channel_shuffle", 3, "NHWC", shape="N H W 6")
    yield case("local_response_norm", lambda x: F.local_response_norm(x, 3), "N 4 6 5", draw=single)
    for mode, padding, corners in itertools.product(
        ("bilinear", "nearest"), ("zeros", "border", "reflection"), (False, True)
    ):
        settings = dict(mode=mode, padding_mode=padding, align_corners=corners)
        yield case(
            f"grid_sample-{mode}-{padding}-{corners}",
            lambda x, y, s=settings: F.grid_sample(x, y, **s),
            "N 2 H W",
            "N 3 4 2",
        )
    yield case("grid_sample-3d", F.grid_sample, "N 2 D H W", "N 2 3 2 3")
    yield case("grid_sample-3d-nearest", lambda x, y: F.grid_sample(x, y, "nearest"), "N 2 D H W", "N 2 3 2 3")
    yield case(
        "unpool-overlapping", lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_mask=True), 3, 1), "N 2 4 6"
    )


CASES = list(pools())
QUICK = {"avg_pool2d-2-2-SAME-exclusive=False", "adaptive_avg_pool2d-[None, 3]", "unpool-overlapping"}
