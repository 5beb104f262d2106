"""The zoo's models: one small variant of each family, with seeded weights that keep it alive."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Entry:
    """A model, the size at which it is converted, and its constructor's arguments.

    `damping` weakens the signal in each batch norm, from 0 to 1. With too much, the output stops
    depending on the input. With too little, PyTorch's float32 differs from its own float64.
    """

    library: str
    name: str
    size: tuple[int, ...]
    options: dict[str, Any]
    damping: float = 0.5

    @property
    def key(self) -> str:
        return f"{self.library}/{self.name}"

    def other_sizes(self) -> list[tuple[int, ...]]:
        """Second sizes, the most demanding first. The first that PyTorch accepts is checked."""
        *time, height, width = self.size
        steps = [(-5, 7), (-3, -1), (32, 64), (64, 64), (height, width)]
        sizes = [(*time, height + down, width + across) for down, across in steps]
        return [(frames + 2, *sizes[0][1:]) for frames in time] + sizes


def _torchvision(names: str, size: tuple[int, ...] = (96, 96), **options: Any) -> list[Entry]:
    return [Entry("torchvision", name, size, options) for name in names.split()]


def _timm(names: str, side: int = 96, **options: Any) -> list[Entry]:
    return [Entry("timm", name, (side, side), options) for name in names.split()]


def _timm_built_for(side: int, names: str, **options: Any) -> list[Entry]:
    return _timm(names, side, img_size=side, **options)


MODELS = [
    *_torchvision(
        "alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s mnasnet0_5 "
        "mobilenet_v2 mobilenet_v3_small regnet_x_400mf regnet_y_400mf resnet18 resnext50_32x4d "
        "shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11_bn wide_resnet50_2"
    ),
    *_torchvision("googlenet inception_v3", init_weights=False, transform_input=True),
    *_torchvision("maxvit_t", (224, 224)),
    *_torchvision("vit_b_32", image_size=96),
    *_torchvision(
        "deeplabv3_mobilenet_v3_large fcn_resnet50 lraspp_mobilenet_v3_large", weights_backbone=None
    ),
    *_torchvision("mc3_18 r2plus1d_18 r3d_18", (4, 32, 32)),
    *_torchvision("s3d", (14, 224, 224)),
    *_torchvision("swin3d_t", (4, 64, 64)),
    *_torchvision("mvit_v1_b mvit_v2_s", (16, 224, 224)),
    # Each is from another of timm's source modules, which is what "family" means here.
    *_timm(
        "convnextv2_atto cs3darknet_focus_s dla46_c dpn48b edgenext_xx_small efficientvit_b0 "
        "fasternet_t0 fastvit_t8 focalnet_tiny_srf ghostnetv2_100 hgnetv2_b0 hrnet_w18_small "
        "inception_next_atto mambaout_femto mobilenetv4_conv_small_035 mobilevit_xxs nf_regnet_b0 "
        "poolformer_s12 pvt_v2_b0 regnety_002 repghostnet_050 repvit_m0_9 "
        "res2net50_48w_2s resnest14d resnetblur18 resnetv2_18 rexnet_100 selecsls42 shvit_s1 "
        "skresnet18 starnet_s050 swiftformer_xs tf_efficientnet_lite0 tresnet_m "
        "ese_vovnet19b_slim_dw xception41 xcit_nano_12_p16_224 convmixer_768_32 davit_tiny "
        "twins_svt_small legacy_seresnet18"
    ),
    Entry("timm", "repvgg_a0", (96, 96), {}, damping=0.05),
    Entry("timm", "tiny_vit_5m_224", (96, 96), {}, damping=1.0),
    *_timm("eca_halonext26ts", 256),
    *_timm("crossvit_9_240", 240),
    *_timm("gcvit_xxtiny", 224),
    *_timm_built_for(
        64,
        "cait_xxs24_224 coat_lite_tiny coatnet_pico_rw_224 convit_tiny "
        "deit_tiny_distilled_patch16_224 efficientformerv2_s0 levit_128s mixer_s32_224 "
        "mvitv2_tiny nest_tiny pit_ti_224 sequencer2d_s tnt_s_patch16_224 visformer_tiny "
        "vit_relpos_small_patch16_224 volo_d1_224 beit_base_patch16_224 hiera_tiny_224",
    ),
    *_timm_built_for(128, "swin_tiny_patch4_window7_224 swinv2_tiny_window8_256 efficientvit_m0"),
    *_timm_built_for(56, "eva02_tiny_patch14_224"),
    *_timm_built_for(64, "vit_tiny_patch16_224", dynamic_img_size=True, dynamic_img_pad=True),
]


def images(batch: int, size: tuple[int, ...], seed: int) -> Tensor:
    """Noise on a coarse pattern. Plain noise averages to the same features in every image."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randn(batch, 3, *[2] * len(size), generator=generator)
    return F.interpolate(coarse, size) + torch.randn(batch, 3, *size, generator=generator)


def build(entry: Entry) -> nn.Module:
    """The model in eval mode, with weights under which every layer shapes the output."""
    torch.manual_seed(0)
    if entry.library == "timm":
        import timm

        model = timm.create_model(entry.name, **entry.options)
    else:
        import torchvision

        model = torchvision.models.get_model(entry.name, **entry.options)
    with torch.no_grad():
        for weight in model.eval().parameters():
            _vary(weight)
        # Louder than the inputs that are checked: SiLU and gates amplify whatever exceeds the
        # calibration, until float32 PyTorch disagrees with itself in float64.
        batch = 1.5 * images(1 if len(entry.size) > 2 else 2, entry.size, seed=0)
        _calibrate(model, batch, entry.damping)
    return model


def _vary(weight: Tensor) -> None:
    """Zeros, ones and tiny layer scales would hide a mistake in whatever they multiply."""
    first = weight.flatten()[0]
    if (weight == first).all():
        weight.uniform_(*((0.5, 1.0) if first else (-0.1, 0.1)))


def _calibrate(model: nn.Module, batch: Tensor, damping: float) -> None:
    """One pass that gives batch norms fitting statistics, and linear maps outputs of unit size."""

    def fit_statistics(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1)
        # The layer-wide term keeps a channel that is flat in this small batch from blowing up.
        spread = channels.var(1, correction=0) + damping * channels.square().mean()
        norm.running_mean.copy_((1 - damping) * channels.mean(1))
        norm.running_var.copy_(spread)
        if norm.bias is not None:
            norm.bias.uniform_(-0.1, 0.5)

    def rescale(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # The bias is left alone: scaled along with tiny weights, it would drown the signal.
        column = [-1] if isinstance(layer, nn.Linear) else [-1, *[1] * len(layer.kernel_size)]
        bias = 0 if layer.bias is None else layer.bias.view(column)
        factor = 1 / (output - bias).square().mean().sqrt().clamp(min=1e-6)
        layer.weight *= factor
        return (output - bias) * factor + bias

    hooks = []
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats:
            hooks.append(layer.register_forward_pre_hook(fit_statistics))
        elif type(layer) in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d):
            hooks.append(layer.register_forward_hook(rescale))
    model(batch)
    for hook in hooks:
        hook.remove()
