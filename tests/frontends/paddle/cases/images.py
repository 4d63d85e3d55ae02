"""Convolution, pooling and resampling."""

import itertools

from tests.frontends.paddle.cases import F, case, normal, on_kinks, single
from tests.frontends.paddle.programs import paddle


def convolutions():
    def conv(name, x, weight, draw=normal, **settings):
        label = "-".join([name, *map(str, settings.values())])
        return case(label, lambda x, y: getattr(F, name)(x, y, **settings), x, weight, draw=draw)

    yield conv("conv1d", "N 2 H", "3 2 3", stride=2, padding=1)
    yield conv("conv2d", "N 4 H W", "6 2 3 2", stride=[2, 1], padding=[1, 0, 2, 1], dilation=[1, 2], groups=2)
    yield conv("conv2d", "N 2 H W", "3 2 4 3", stride=2, padding="SAME")
    yield conv("conv2d", "N 2 H W", "3 2 2 2", padding="SAME", dilation=2)
    yield conv("conv2d", "N H W 2", "3 2 3 2", padding="VALID", data_format="NHWC")
    yield conv("conv2d", "N 3 H W", "6 1 3 3", padding=1, groups=3)
    yield conv("conv2d", "N H W 3", "3 1 3 3", padding=[1, 2], groups=3, data_format="NHWC")
    yield conv("conv3d", "N 2 D H W", "2 1 2 3 2", stride=[1, 2, 3], padding=[0, 1, 1], groups=2)
    yield conv("conv3d", "N D H W 2", "2 2 2 3 2", stride=2, padding="SAME", data_format="NDHWC")
    yield conv("conv1d_transpose", "N 2 H", "2 3 3", stride=2, padding=1)
    yield conv("conv2d_transpose", "N 4 3 5", "4 3 3 2", stride=[2, 3], padding=[1, 0], output_padding=1, groups=2)
    yield conv("conv2d_transpose", "N 2 H W", "2 3 3 3", stride=2, padding=[1, 0, 0, 2], dilation=2)
    yield conv("conv2d_transpose", "N H W 2", "2 3 3 4", stride=2, padding="SAME", data_format="NHWC")
    yield conv("conv2d_transpose", "N 2 3 4", "2 1 3 3", stride=2, output_size=[8, 9], groups=2)
    yield case(
        "conv2d_transpose-sized",
        lambda x, y: F.conv2d_transpose(x, y, stride=2, padding=1, output_size=paddle.shape(x)[2:] * 2),
        "N 2 H W",
        "2 3 3 3",
    )
    yield conv("conv3d_transpose", "N 2 2 3 4", "2 2 2 2 3", stride=2, padding=[0, 1, 1], output_padding=[1, 0, 1])
    yield conv("conv3d_transpose", "N D H W 2", "2 2 2 2 3", stride=2, padding="VALID", data_format="NDHWC")


def interpolations():
    modes = [("nearest", 2), ("nearest", 3), ("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]
    for (mode, rank), (corners, align_mode) in itertools.product(modes, [(False, 0), (False, 1), (True, 0)]):
        if (mode == "nearest" and corners) or (align_mode and "linear" not in mode):
            continue

        def resized(x, mode=mode, rank=rank, settings=dict(align_corners=corners, align_mode=align_mode)):  # noqa: B006
            # For a single output in one dimension, Paddle's gradient is not that of its own forward kernel.
            targets = [dict(size=[3, 11, 1 if rank > 1 else 2][-rank:]), dict(size=[1, 5, 8][-rank:])]
            targets += [dict(scale_factor=scales[-rank:]) for scales in ([2.0, 0.7, 1.5], [1.1] * 3, [1.2, 1.1, 2.3])]
            return [F.interpolate(x, mode=mode, **settings, **target) for target in targets]

        shape = " ".join(["N 2", *"DHW"[-rank:]])
        yield case(f"{mode}-{rank}d-{corners}-{align_mode}", resized, shape, draw=single)
    yield case(
        "bilinear-last", lambda x: F.interpolate(x, [5, 9], mode="bilinear", data_format="NHWC"), "N H W 2", draw=single
    )
    yield case("nearest-sized", lambda x: F.interpolate(x, paddle.shape(x)[2:] * 2 + 1), "N 2 H W")
    yield case(
        "bilinear-listed", lambda x: F.interpolate(x, [paddle.shape(x)[3], 5], mode="bilinear"), "N 2 H W", draw=single
    )
    for mode, corners in itertools.product(("bilinear", "bicubic"), (False, True)):

        def smoothed(x, mode=mode, corners=corners):
            targets = [dict(size=size) for size in ([3, 9], [1, 4])]
            targets += [dict(scale_factor=scales) for scales in ([0.5, 1.5], [0.7, 1.1], [1.1, 1.1])]
            return [F.interpolate(x, mode=mode, align_corners=corners, antialias=True, **each) for each in targets]

        yield case(f"{mode}-antialias-{corners}", smoothed, "N 2 H W", draw=single)
    yield case("area", lambda x: F.interpolate(x, [3, 2], mode="area"), "N 2 H W")


def images():
    def image(name, *settings, shape="N 4 H W", draw=normal, **keywords):
        label = "-".join([name, *map(str, [*settings, *keywords.values()])])
        return case(label, lambda x: getattr(F, name)(x, *settings, **keywords), shape, draw=draw)

    yield image("max_pool2d", 3, 2, 1, draw=on_kinks)
    yield image("max_pool2d", 3, 2, ceil_mode=True)
    yield image("max_pool2d", 2, 2, "SAME", data_format="NHWC", shape="N H W 2")
    yield image("max_pool2d", 2, return_mask=True)
    yield image("max_pool1d", 2, shape="N 2 H")
    yield image("max_pool3d", 2, 1, shape="N 2 D H W")
    yield image("avg_pool2d", 3, 2, 1)
    yield image("avg_pool2d", 3, 2, 1, exclusive=False)
    yield image("avg_pool2d", 3, 2, 1, ceil_mode=True, exclusive=False)
    yield image("avg_pool2d", 3, 2, ceil_mode=True)
    yield image("avg_pool2d", 3, 1, [1, 0, 2, 1], exclusive=False)
    yield image("avg_pool3d", 2, 2, "SAME", shape="N 2 D H W")
    yield image("adaptive_avg_pool2d", 1)
    yield image("adaptive_avg_pool2d", [4, 3])
    yield image("adaptive_max_pool2d", [4, 3])
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield image("pad", [1, 2, 0, 3], mode, 1.5)
    yield image("pad", [1, 0, 0, 0, 2, 1, 0, 3])
    yield image("pad", [1, 2, 0, 1], "reflect", data_format="NHWC", shape="N H W 2")
    yield image("pixel_shuffle", 2)
    yield image("pixel_unshuffle", 2, "NHWC", shape="N 4 6 3")
    yield image("channel_shuffle", 2, shape="N 6 H W")
    yield image("unfold", [2, 3], 2, [1, 0, 0, 1], shape="N 2 5 6")
    yield image("fold", [4, 5], 2, shape="2 8 12")
    yield image("affine_grid", [2, 1, 3, 4], shape="2 2 3")
    yield case("unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), "N 2 4 6")
    yield case("grid_sample", lambda x, y: F.grid_sample(x, y, align_corners=False), "N 2 H W", "N 3 2 2")


CASES = [*convolutions(), *interpolations(), *images()]
QUICK = {each.name for each in CASES}
