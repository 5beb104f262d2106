"""Videos, against OpenCV's decoder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import planer as p
from support.models.tiling_models import chain

cv2 = pytest.importorskip("cv2")
imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")


def film(height=32, width=48):
    """Each frame has its own colour, and a bright corner."""
    frames = np.zeros((6, height, width, 3), np.uint8)
    frames[..., 0] = 40 * np.arange(6).reshape(-1, 1, 1)
    frames[:, :16, :16] = 220
    return frames


def decoded(path):
    video = cv2.VideoCapture(path)
    frames = [video.read()[1][..., ::-1] for _ in range(int(video.get(cv2.CAP_PROP_FRAME_COUNT)))]
    return np.array(frames), video.get(cv2.CAP_PROP_FPS)


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean((1, 2, 3)).max() < 4


def ffmpeg(line):
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *line.split()], check=True)


@pytest.mark.parametrize(("name", "sides"), [("a.mp4", (32, 48)), ("b.mkv", (33, 1031))])
def test_a_net_keeps_each_frame_and_the_rate(cli, name, sides):
    p.write_image(name, film(*sides), axes="TYXS", calibration={"T": (100, "ms")})
    chain(p.Unary("abs")).save("same")
    cli(f"run same {name} --tile 512 -o result.mp4")
    frames, rate = decoded("result.mp4")
    assert_alike(frames, film(*sides))
    assert rate == pytest.approx(10)
    lazy = p.read_image(name, lazy=True).pixels
    for n in 4, 1:
        assert_alike(lazy[n : n + 1, 0 : sides[0], 0 : sides[1], 0:3], film(*sides)[n : n + 1])


def test_a_phones_video_is_upright_and_has_no_repeated_frames(cli):
    p.write_image("a.mp4", film(), axes="TYXS")
    ffmpeg("-i a.mp4 -vf setpts=N*N*2/25/TB -fps_mode passthrough -crf 5 uneven.mp4")
    ffmpeg("-display_rotation 90 -i uneven.mp4 -c copy phone.mov")
    assert_alike(p.read_image("phone.mov").pixels, np.rot90(film(), 1, (1, 2)))


def test_what_cannot_be_read_or_shown_is_refused(cli, refused, monkeypatch):
    chain(p.Unary("abs")).save("same")
    p.write_image("a.mp4", film(), axes="TYXS")
    Path("cut.mp4").write_bytes(Path("a.mp4").read_bytes()[:300])
    refused("run same cut.mp4 -o y.npy", "no video")
    refused("run same a.mp4 --apply argmax -o y.mp4", "would blur its labels")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    p.write_image("b.png", film()[0])
    assert "pip install imageio-ffmpeg" in cli("run same a.mp4 b.png -o results", 1).err
    assert Path("results/b.npy").exists()
