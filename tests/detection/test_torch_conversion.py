"""PyTorch models with detection ops or a YOLO decode inside, by both front ends."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import ops

import planer
import reference_models
from planer_layers_detection import NMS, DeformConv2d, RoiAlign, YoloBoxes
from support.accuracy import LAYER, NETWORK, assert_matches

both_front_ends = pytest.mark.parametrize("frontend", ["trace", "export"])


def convert(model, example, tmp_path, **options):
    planer.torch2planer(model.eval(), tmp_path / "model", example, **options)
    return planer.read_net(tmp_path / "model")


def count(net, cls):
    return sum(layer.name == cls.name for layer in net.layers.values())


def assert_same_boxes(net, model, x, limit=LAYER):
    with torch.no_grad():
        ours, theirs = net(x.numpy()), model(x).numpy()
    for columns in slice(0, 2), slice(2, 4), slice(4, None):
        assert_matches(ours[..., columns], theirs[..., columns], limit)


def v3(x, grid, stride, anchors):
    xy = (x[..., :2].sigmoid() + grid) * stride
    return torch.cat([xy, x[..., 2:4].exp() * anchors, x[..., 4:].sigmoid()], -1)


def v3_in_place(x, grid, stride, anchors):
    x[..., 0:2] = (x[..., 0:2].sigmoid() + grid) * stride
    x[..., 2:4] = torch.exp(x[..., 2:4]) * anchors
    x[..., 4:] = x[..., 4:].sigmoid()
    return x


def v3_split(x, grid, stride, anchors):
    xy, wh, rest = x.split([2, 2, x.shape[-1] - 4], -1)
    return torch.cat([stride * (grid + xy.sigmoid()), anchors * wh.exp(), rest.sigmoid()], 4)


def v4_in_cells(x, grid, stride, anchors):
    xy = (torch.sigmoid(x[..., :2]) * 1.2 - 0.1 + grid) * stride
    wh = torch.exp(x[..., 2:4]) * (anchors / stride) * stride
    return torch.cat([xy, wh, x[..., 4:5].sigmoid(), x[..., 5:].sigmoid()], -1)


def v5(x, grid, stride, anchors):
    y = x.sigmoid()
    xy = (y[..., 0:2] * 2.0 - 0.5 + grid) * stride
    return torch.cat((xy, (y[..., 2:4] * 2) ** 2 * anchors, y[..., 4:]), -1)


def v5_in_place(x, grid, stride, anchors):
    y = x.sigmoid()
    y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + grid) * stride
    y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * anchors
    return y


def v5_split(x, grid, stride, anchors):
    xy, wh, rest = x.sigmoid().split((2, 2, 3), 4)
    return torch.cat(((xy * 2 + (grid - 0.5)) * stride, (wh * 2) ** 2 * anchors, rest), 4)


def v3_on_an_odd_grid(x, grid, stride, anchors):
    return v3(x, grid.flip(-1) * 3, stride, anchors)


def column_by_column(x, grid, stride, anchors):
    centres = [(x[..., i].sigmoid() + grid[..., i]) * stride for i in (0, 1)]
    sizes = [x[..., 2 + i].exp() * anchors[..., i] for i in (0, 1)]
    return torch.cat([torch.stack([*centres, *sizes], -1), x[..., 4:].sigmoid()], -1)


def cubed_sizes(x, grid, stride, anchors):
    y = x.sigmoid()
    return torch.cat(
        [(y[..., :2] + grid) * stride, (y[..., 2:4] * 2) ** 3 * anchors, y[..., 4:]], -1
    )


def along_another_axis(x, grid, stride, anchors):
    x = x.movedim(-1, 1)
    return torch.cat([(x[:, :2].sigmoid() + 1) * 8, x[:, 2:4].exp() * 3, x[:, 4:].sigmoid()], 1)


class Decoded(nn.Module):
    """A body that returns raw maps, with the decode inside `forward`."""

    def __init__(self, body, decode, row, levels=1):
        super().__init__()
        self.body, self.decode, self.row = body, decode, row
        self.register_buffer("anchors", torch.linspace(90, 8, levels * 6).view(-1, 1, 3, 1, 1, 2))

    def forward(self, image):
        maps, rows = self.body(image), []
        for level, x in enumerate(maps if isinstance(maps, tuple) else [maps]):
            batch, _, height, width = x.shape
            x = x.view(batch, 3, self.row, height, width).permute(0, 1, 3, 4, 2).contiguous()
            ys, xs = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            grid = torch.stack((xs, ys), 2).view(1, 1, height, width, 2).float()
            decoded = self.decode(x, grid, image.shape[2] // height, self.anchors[level])
            rows.append(decoded.reshape(batch, -1, self.row))
        return torch.cat(rows, 1)


USUAL = [v3, v3_in_place, v3_split, v4_in_cells, v5, v5_in_place, v5_split, v3_on_an_odd_grid]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decode", "frontend"),
    [(each, "trace") for each in (*USUAL, column_by_column, cubed_sizes, along_another_axis)]
    + [(each, "export") for each in (v3, v3_in_place, v5_split)],
)
def test_usual_heads_become_one_layer_and_others_still_convert(decode, frontend, tmp_path):
    torch.manual_seed(0)
    model = Decoded(nn.Conv2d(3, 21, 4, 4), decode, 7)
    net = convert(model, torch.randn(1, 3, 16, 24), tmp_path, frontend=frontend, verify=False)
    assert count(net, YoloBoxes) == (decode in USUAL)
    for shape in (1, 3, 16, 24), (2, 3, 36, 20):
        assert_same_boxes(net, model, torch.randn(shape))


@pytest.mark.slow
def test_yolov3_with_its_decode_matches_at_two_sizes(monkeypatch):
    monkeypatch.setitem(
        reference_models.MODELS, "yolov3", (reference_models.YOLOv3, (1, 3, 128, 128))
    )
    body, example = reference_models.build("yolov3")
    model = Decoded(body, v3_in_place, 85, levels=3).eval()
    net = planer.torch2planer(model, None, example, verify=False)
    assert count(net, YoloBoxes) == 3
    for shape in (1, 3, 128, 128), (2, 3, 96, 160):
        assert_same_boxes(net, model, torch.randn(shape), NETWORK)


class Proposals(nn.Module):
    """Turns each place of a map into a box, and hands the boxes to `finish`."""

    def __init__(self, finish):
        super().__init__()
        self.conv, self.finish = nn.Conv2d(3, 8, 2, 2), finish

    def forward(self, x):
        rows = self.conv(x)[0].flatten(1).t()
        corner = rows[:, :2].sigmoid() * 8
        boxes = torch.cat([corner, corner + rows[:, 2:4].sigmoid() * 6], 1)
        return self.finish(x, boxes, rows[:, 4], rows[:, 5:].argmax(1))


def nms(x, boxes, scores, classes):
    return boxes[ops.nms(boxes, scores, 0.6)]


def batched_nms(x, boxes, scores, classes):
    return boxes[ops.batched_nms(boxes, scores, classes, 0.6)]


def roi_align(x, boxes, scores, classes):
    return ops.roi_align(x, [boxes], (2, 3), 0.9, aligned=True)


@pytest.mark.slow
@both_front_ends
@pytest.mark.filterwarnings("ignore:the net refuses")  # batched_nms branches on the box count
@pytest.mark.parametrize(("finish", "cls"), [(nms, NMS), (batched_nms, NMS), (roi_align, RoiAlign)])
def test_ops_on_boxes(finish, cls, frontend, tmp_path):
    torch.manual_seed(0)
    model = Proposals(finish)
    net = convert(model, torch.randn(1, 3, 12, 10), tmp_path, frontend=frontend)
    assert count(net, cls) == 1
    x = torch.randn(1, 3, 18, 22)
    assert_matches(net(x.numpy()), model(x))


def test_after_a_threshold_nms_converts_and_batched_nms_is_refused():
    def thresholded(finish):
        return Proposals(lambda x, *columns: finish(x, *(c[columns[1] > 0] for c in columns)))

    torch.manual_seed(0)
    model, x = thresholded(nms), torch.randn(1, 3, 12, 10)
    assert_matches(planer.torch2planer(model, None, x)(-x.numpy()), model(-x))
    with pytest.raises(planer.PlanerError, match="depends on the input's data"):
        planer.torch2planer(thresholded(batched_nms), None, x)


class Deforming(nn.Module):
    def __init__(self, masked):
        super().__init__()
        self.moves, self.masked = nn.Conv2d(4, 36, (3, 2), (2, 1), (1, 0)), masked
        self.conv = ops.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2, bias=masked)

    def forward(self, x):
        moves = self.moves(x)
        return self.conv(x, moves[:, :24] * 3, moves[:, 24:].sigmoid() if self.masked else None)


@both_front_ends
@pytest.mark.parametrize("masked", [False, True])
def test_deformable_convolution(masked, frontend, tmp_path):
    torch.manual_seed(0)
    model = Deforming(masked)
    net = convert(model, torch.randn(1, 4, 8, 9), tmp_path, frontend=frontend)
    (layer,) = (layer for layer in net.layers.values() if isinstance(layer, DeformConv2d))
    np.testing.assert_array_equal(layer.weight, model.conv.weight.detach())
    x = torch.randn(2, 4, 11, 7)
    assert_matches(net(x.numpy()), model(x))
