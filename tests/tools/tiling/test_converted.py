"""Models from PyTorch, with their size arithmetic, against PyTorch on the whole image."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from planer import UnsupportedError, read_net, run_tiled, torch2planer
from reference_models import resize_like
from support.models.tiling_models import assert_tiles_exactly, noise


class Model(nn.Module):
    """Convolutions of these (in, out, stride), and a function that uses them."""

    def __init__(self, function, *convolutions, kind=nn.Conv2d):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.parts = nn.ModuleList(kind(a, b, 3, stride, 1) for a, b, stride in convolutions)
        for part in self.parts:
            nn.init.kaiming_normal_(part.weight)

    def forward(self, x):
        return self.function(x, *self.parts)


def unet(x, first, down1, down2, down3, up3, up2, up1):
    skips = [first(x).relu()]
    for down in down1, down2:
        skips.append(down(skips[-1]).relu())
    x = down3(F.max_pool2d(skips[-1], 2)).relu()
    for up, skip in zip((up3, up2, up1), reversed(skips), strict=True):
        x = F.interpolate(x, scale_factor=2, mode="bilinear")
        dy, dx = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        x = up(torch.cat([skip, x], 1)).tanh()
    return x


def upscaler(x, first, body, shuffle, last):
    y = first(x)
    y = F.pixel_shuffle(shuffle(y + body(F.leaky_relu(y, 0.2))), 2)
    return last(F.interpolate(y, scale_factor=2)) + F.interpolate(x, scale_factor=4, mode="bicubic")


def volume(x, first, down, last):
    skip = first(x).relu()
    y = F.interpolate(down(skip).relu(), scale_factor=2, mode="trilinear")
    return last(skip + y[:, :, : x.size(2), : x.size(3), : x.size(4)])


def edges(x, first, second):
    half = first(F.max_pool2d(x, 2, ceil_mode=True))
    quarter = second(F.max_pool2d(half, 2, ceil_mode=True))
    return resize_like(half, x) + resize_like(quarter, x), quarter.permute(0, 2, 3, 1)


MODELS = {
    "unet": Model(unet, (1, 4, 1), (4, 4, 2), (4, 4, 2), (4, 4, 1), *[(8, 4, 1)] * 3),
    "upscaler": Model(upscaler, (1, 4, 1), (4, 4, 1), (4, 8, 1), (2, 1, 1)),
    "volume": Model(volume, (1, 2, 1), (2, 2, 2), (2, 2, 1), kind=nn.Conv3d),
    "edges": Model(edges, (1, 2, 1), (2, 2, 1)),
}


def converted(model, folder, rank=4):
    torch2planer(model.eval(), folder / "m", torch.tensor(noise(1, 1, *[24] * (rank - 2))))
    return read_net(folder / "m")


@pytest.fixture(scope="module")
def nets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nets")
    return {name: converted(m, folder, 4 + (name == "volume")) for name, m in MODELS.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "tile"),
    [
        *(
            (name, size, 64)
            for name in ("unet", "upscaler")
            for size in [(203, 157), (48, 2000), (21, 30)]
        ),
        ("unet", (190, 164), 50),
        ("volume", (23, 37, 30), (8, 16, 12)),
        ("volume", (3, 48, 2000), 64),
        ("volume", (5, 9, 7), 64),
        ("edges", (100, 92), 30),
    ],
)
def test_tiled_equals_pytorch(nets, name, size, tile):
    x = noise(1, 1, *size)
    count = assert_tiles_exactly(nets[name], x, tile, MODELS[name](torch.tensor(x)))
    assert count == 1 if max(size) <= 30 else count >= 4


@pytest.mark.parametrize(
    ("multiple", "mode"), [(16, "reflect"), (32, "constant"), (7, "replicate")]
)
def test_a_model_that_pads_and_crops_by_itself(tmp_path, multiple, mode):
    def wrapper(x, conv):
        height, width = x.shape[2:]
        y = F.pad(x, (0, -width % multiple, 0, -height % multiple), mode)
        return conv(y)[..., :height, :width]

    model, x = Model(wrapper, (1, 2, 1)), noise(1, 1, 201, 203)
    assert assert_tiles_exactly(converted(model, tmp_path), x, 64, model(torch.tensor(x))) >= 9


def test_a_resize_by_an_uneven_ratio_is_refused(nets):
    with pytest.raises(UnsupportedError, match="cannot be tiled exactly"):
        run_tiled(nets["edges"], noise(1, 1, 101, 93), 30)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.size(3),
        lambda x: x + torch.arange(x.size(3)),
        lambda x: x[..., : x.size(3) // 2],
        lambda x: x[..., x.size(3) // 4 :],
        lambda x: F.pad(x, [x.size(3) // 8, 0]),
        lambda x: x * 50 % x.size(2),
        lambda x: (x * 50).clamp(max=x.size(2)),
        lambda x: x + x.transpose(2, 3),
        lambda x: x - x.mean(),
    ],
)
def test_what_depends_on_the_images_size_is_refused(tmp_path, function):
    with pytest.raises(UnsupportedError, match="cannot be tiled exactly"):
        run_tiled(converted(Model(function), tmp_path), noise(1, 1, 64, 64), 16)
