"""Image, video and volume models of `timm`, `torchvision` and MONAI."""

from functools import partial

import timm
import torch
from monai.networks import nets
from torchvision import models
from torchvision.models import detection, segmentation, video
from torchvision.models.detection.anchor_utils import AnchorGenerator

from tests.zoo.entries import CLASSES, IMAGES, Data, Entry, batches, images, volumes

SQUARES = batches(3, 64, 64)
SMALL_VIT = dict(img_size=64, embed_dim=16, depth=1, num_heads=2)

TIMM = {
    "test_resnet": (IMAGES, {}),
    "test_efficientnet": (IMAGES, {}),
    "test_byobnet": (IMAGES, {}),
    "test_nfnet": (IMAGES, {}),
    "test_convnext": (IMAGES, {}),
    "test_mambaout": (IMAGES, {}),
    "test_vit": (images((3, 48, 80), (2, 64, 32)), dict(img_size=64, depth=1, dynamic_img_size=True)),
    "tf_mobilenetv3_small_minimal_100": (IMAGES, {}),
    "lcnet_035": (IMAGES, {}),
    "pvt_v2_b0": (IMAGES, dict(depths=[1] * 4, embed_dims=[8] * 4, num_heads=[1] * 4)),
    "xcit_nano_12_p16_224": (IMAGES, SMALL_VIT),
    "edgenext_xx_small": (IMAGES, dict(depths=[1, 2, 2, 2])),
    "eva02_tiny_patch14_224": (SQUARES, SMALL_VIT | dict(patch_size=16)),
    "cait_xxs24_224": (SQUARES, SMALL_VIT),
    "swin_tiny_patch4_window7_224": (
        SQUARES,
        dict(img_size=64, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4),
    ),
}


def _detector():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.GELU())
    backbone.out_channels = 8
    anchors = AnchorGenerator(((16, 32),), ((1.0,),))
    return detection.RetinaNet(backbone, CLASSES, min_size=64, max_size=96, anchor_generator=anchors)


def _detection_loss(net, image, boxes, labels):
    return net([image], [{"boxes": boxes, "labels": labels}])


def _scene(objects):
    corners = 24 * torch.rand(objects, 2)
    return torch.rand(3, 64, 64), torch.cat([corners, corners + 24], 1), torch.randint(CLASSES, (objects,))


def _deep_lab():
    backbone = models._utils.IntermediateLayerGetter(models.resnet18(), {"layer1": "out"})
    return segmentation.DeepLabV3(backbone, segmentation.deeplabv3.DeepLabHead(64, CLASSES, (2, 4)))


def _video_resnet():
    convolutions = [video.resnet.Conv2Plus1D] * 4
    return video.resnet.VideoResNet(video.resnet.BasicBlock, convolutions, [1] * 4, video.resnet.R2Plus1dStem)


_MBConv = models.efficientnet.MBConvConfig
TORCHVISION = {
    "resnext": Entry(partial(models.ResNet, models.resnet.Bottleneck, [1] * 4, groups=4, width_per_group=4), IMAGES),
    "densenet": Entry(partial(models.DenseNet, 4, (2, 2), 8), IMAGES),
    "squeezenet": Entry(partial(models.squeezenet1_1, num_classes=CLASSES), IMAGES),
    "shufflenet": Entry(partial(models.ShuffleNetV2, [2, 1, 1], [8, 8, 16, 16, 16]), IMAGES),
    "mobilenet_v3": Entry(partial(models.mobilenet_v3_small, width_mult=0.25), IMAGES),
    "efficientnet": Entry(
        partial(models.EfficientNet, [_MBConv(2, 3, 2, 8, 8, 2), _MBConv(2, 5, 2, 8, 16, 1)], 0.0), IMAGES
    ),
    "convnext": Entry(partial(models.ConvNeXt, [models.convnext.CNBlockConfig(8, None, 2)]), IMAGES),
    "vit": Entry(partial(models.VisionTransformer, 64, 16, 1, 2, 16, 32), SQUARES),
    "swin": Entry(partial(models.SwinTransformer, [4, 4], 8, [2, 2], [2, 2], [4, 4]), IMAGES),
    "deeplabv3": Entry(_deep_lab, IMAGES),
    "r2plus1d": Entry(_video_resnet, volumes((3, 4, 16, 16), (2, 6, 20, 24), channels=3)),
    "retinanet": Entry(_detector, Data(_scene, [None, {0: "K"}, {0: "K"}], (2,), (3,)), _detection_loss),
}

_UNET = dict(spatial_dims=3, in_channels=1, out_channels=2)
_PLANES = dict(spatial_dims=2, in_channels=3, out_channels=2)
MONAI = {
    "UNet": Entry(partial(nets.UNet, **_UNET, channels=(4, 8, 8), strides=(2, 2), num_res_units=1), volumes()),
    "BasicUNet": Entry(partial(nets.BasicUNet, **_PLANES, features=[4] * 6), IMAGES),
    "AttentionUnet": Entry(partial(nets.AttentionUnet, **_UNET, channels=(4, 8, 8), strides=(2, 2)), volumes()),
    "SegResNet": Entry(partial(nets.SegResNet, **_UNET, blocks_down=(1, 1), blocks_up=(1,)), volumes()),
    "DynUNet": Entry(
        partial(
            nets.DynUNet, **_UNET, kernel_size=[3] * 3, strides=[1, 2, 2], upsample_kernel_size=[2, 2], filters=[4] * 3
        ),
        volumes(),
    ),
    "DenseNet": Entry(partial(nets.DenseNet, **_UNET, init_features=4, growth_rate=4, block_config=(1, 1)), volumes()),
    "UNETR": Entry(
        partial(nets.UNETR, **_PLANES, img_size=32, feature_size=2, hidden_size=8, mlp_dim=8, num_heads=2),
        batches(3, 32, 32),
    ),
    "SwinUNETR": Entry(
        partial(nets.SwinUNETR, **_PLANES, feature_size=12, depths=[1] * 4, num_heads=[1] * 4, window_size=2),
        images((3, 64, 64), (2, 96, 64)),
    ),
    "VoxelMorph": Entry(
        lambda: nets.VoxelMorph(nets.VoxelMorphUNet(3, 2, 4, (4, 4), (4,)), integration_steps=2),
        volumes(channels=2),
        lambda net, pair: net(pair[:, :1], pair[:, 1:]),
    ),
}

ENTRIES = {
    **{
        f"timm/{name}": Entry(partial(timm.create_model, name, num_classes=CLASSES, **settings), data)
        for name, (data, settings) in TIMM.items()
    },
    "timm/poolformer": Entry(partial(timm.models.MetaFormer, depths=[1] * 4, dims=[8] * 4), IMAGES),
    "timm/mixer": Entry(partial(timm.models.MlpMixer, img_size=64, embed_dim=16, num_blocks=1), SQUARES),
    **{f"torchvision/{name}": entry for name, entry in TORCHVISION.items()},
    **{f"monai/{name}": entry for name, entry in MONAI.items()},
}
