"""The rarer kinds of pooling, regions of interest, and deformable convolution."""

import itertools

import numpy as np

from tests.frontends.paddle.cases import F, case, chances, normal
from tests.frontends.paddle.programs import paddle

V = paddle.vision.ops


def boxes(rng, shape):
    """Some reach past the map, and some have corners on whole and half positions."""
    corner = rng.uniform(-3, 9, (*shape[:-1], 2))
    drawn = np.concatenate([corner, corner + rng.uniform(0.6, 14, corner.shape)], -1)
    return np.where(rng.random((*shape[:-1], 1)) < 0.4, np.round(drawn * 2) / 2, drawn)


def regions(name, function, shape="3 2 H W", **settings):
    def pooled(x, corners):
        count = paddle.shape(corners)[:1].astype("int32")
        return function(x, corners, paddle.concat([count * 0 + 1, count * 0, count - 1]), (2, 3), **settings)

    return case("-".join([name, *map(str, settings.values())]), pooled, shape, fixed=(boxes, "D 4"))


def fractional():
    for kernel, u in itertools.product((None, 2), (0.3, 0.9)):
        yield case(
            f"fractional_max_pool2d-{kernel}-{u}",
            lambda x, k=kernel, u=u: F.fractional_max_pool2d(x, [4, 3], k, u, True),
            "N 2 H W",
        )
        yield case(
            f"fractional_max_pool3d-{kernel}-{u}",
            lambda x, k=kernel, u=u: F.fractional_max_pool3d(x, [2, 3, 2], k, u, True),
            "N 2 D H W",
        )


def deformed(x, offsets, weight, mask=None):
    return V.deform_conv2d(x, offsets, weight, None, [2, 1], [1, 0], [1, 2], 2, 2, mask)


CASES = [
    case("maxout", lambda x: F.maxout(x, 3), "N 6 H W"),
    case("maxout-last", lambda x: F.maxout(x, 2, -1), "N H W 6"),
    case("lp_pool2d", lambda x: [F.lp_pool2d(x, 2, 3, 2, 1), F.lp_pool2d(x, 4, 2, ceil_mode=True)], "N 2 H W"),
    case("lp_pool2d-last", lambda x: F.lp_pool2d(x, 1.5, 2, data_format="NHWC"), "N H W 2", draw=chances),
    case("lp_pool2d-inf", lambda x: F.lp_pool2d(x, np.inf, 2), "N 2 H W", draw=chances),
    case("lp_pool1d", lambda x: F.lp_pool1d(x, 1, 3, 1), "N 2 H"),
    case("unpool3d", lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2), "N 2 2 4 6"),
    case("unpool3d-overlapping", lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, 1, return_mask=True), 2, 1), "N 2 D H W"),
    *fractional(),
    case("deformable_conv", deformed, "N 4 5 6", "N 24 3 4", "6 2 3 2", mask=(normal, "N 12 3 4")),
    case("deformable_conv-unmasked", deformed, "N 4 5 6", "N 24 3 4", "6 2 3 2"),
    case(
        "deformable_conv-sized",
        lambda x, y, z: V.deform_conv2d(x, y, z, padding=1),
        "N 2 H W",
        "N 18 H W",
        "3 2 3 3",
    ),
    *(
        regions("roi_align", V.roi_align, spatial_scale=scale, sampling_ratio=ratio, aligned=aligned)
        for scale, ratio, aligned in ((1.0, -1, True), (0.5, 2, True), (0.25, -1, False), (1.0, 3, False))
    ),
    *(regions("roi_pool", V.roi_pool, spatial_scale=scale) for scale in (1.0, 0.5)),
    *(regions("psroi_pool", V.psroi_pool, "3 12 H W", spatial_scale=scale) for scale in (1.0, 0.5)),
]
