import os
import queue
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from importlib.resources import files

import cv2
import numpy as np
import pytest
from helpers import save, until

from dht.line.cameras import CameraError, Frame
from dht.line.cameras import camera as module
from dht.line.cameras.camera import Camera
from dht.line.cameras.drivers import driver_for
from dht.line.cameras.genicam import BUFFERS
from dht.line.cameras.opencv import OpenCVDevice
from dht.line.cameras.pixels import layout_of
from dht.line.cameras.settings import CameraSettings

os.environ["PYLON_CAMEMU"] = "1"
FAKE = "arv-fake-gv-camera-0.8"


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(module, "RETRY", 0.02)
    with ExitStack() as stack:

        def connect(wait=True, **table):
            camera = Camera("top", CameraSettings(**table))
            stack.enter_context(camera.running())
            until(lambda: camera.trouble is None or not wait)
            return camera

        connect.stack = stack
        yield connect


def take(camera, seconds=10):
    return camera.request(time.perf_counter(), seconds).wait()


@pytest.mark.parametrize(
    ("name", "data", "values"),
    [
        ("Mono12", "2301bc0a", [0x123, 0xABC]),
        ("Mono12p", "23c1ab", [0x123, 0xABC]),
        ("Mono12Packed", "12c3ab", [0x123, 0xABC]),
        ("Mono10Packed", "4833af", [0x123, 0x2BF]),
        ("Mono10p", "23fd1a00ff", [0x123, 0x2BF, 0x001, 0x3FC]),
        ("BGR8", "010203", [3, 2, 1]),
        ("RGBa8", "010203ff", [1, 2, 3]),
    ],
)
@pytest.mark.parametrize("padding", ["", "eeee"])
def test_pixel_formats_keep_their_values(name, data, values, padding):
    layout = layout_of(name)
    width = len(values) // min(3, layout.channels)
    pixels = layout.pixels(bytes.fromhex(2 * (data + padding)), 2, width, len(padding) // 2)
    assert pixels.reshape(2, -1).tolist() == [values, values]


@pytest.mark.parametrize("order", ["RGGB", "GRBG", "GBRG", "BGGR"])
@pytest.mark.parametrize("bits", [8, 12])
def test_a_bayer_mosaic_gives_the_scenes_colour(order, bits):
    colour = dict(zip("RGB", np.array([200, 100, 30]) << (bits - 8), strict=True))
    mosaic = np.tile(np.reshape([colour[each] for each in order], (2, 2)), (4, 4))
    data = mosaic.astype("u1" if bits == 8 else "<u2").tobytes()
    assert (layout_of(f"Bayer{order[:2]}{bits}").pixels(data, 8, 8) == [*colour.values()]).all()


class Scripted:
    """A device whose frames the test sends. Each shows one value."""

    def __init__(self):
        self.frames, self.on_trigger, self.is_awaited = queue.Queue(), None, threading.Event()

    def send(self, *values):
        for value in values:
            self.frames.put(Frame(lambda value=value: np.full((1, 1), value), value))

    def trigger(self):
        self.on_trigger()

    def grab(self, seconds):
        if seconds > module.IDLE:
            self.is_awaited.set()
        try:
            return self.frames.get(timeout=seconds)
        except queue.Empty:
            return None

    def check(self):
        pass

    close = check

    def answer(self, camera, *values):
        """The picture, where these frames arrive after the trigger."""
        self.is_awaited.clear()
        request = camera.request(time.perf_counter(), 10)
        assert self.is_awaited.wait(10)
        self.send(*values)
        return request.wait()


@pytest.fixture
def device(monkeypatch):
    device = Scripted()
    monkeypatch.setattr(module, "driver_for", lambda *_: lambda _: device)
    return device


def test_a_frame_that_comes_too_late_is_not_the_next_parts(connect, device, monkeypatch):
    monkeypatch.setattr(module, "GRACE", 10)
    camera = connect(driver="aravis", device="x")
    device.on_trigger = lambda: None
    assert "in time" in take(camera, 0.2).error
    until(lambda: camera.trouble)
    assert take(camera).error  # until the overdue frame has come
    device.send(1)
    until(lambda: not camera.trouble)
    assert device.answer(camera, 2).pixels.item() == 2
    assert (camera.lost, camera.connections) == (1, 1)


def test_a_frame_that_nothing_triggered_restarts_the_stream(connect, device):
    camera = connect(driver="aravis", device="x")
    device.send(1)
    until(lambda: camera.connections == 2)
    device.on_trigger = lambda: device.frames.put(Frame(None))
    assert "not whole" in take(camera).error
    assert camera.lost == 2


def test_a_free_running_camera_skips_what_was_exposed_before_the_trigger(connect, device):
    camera = connect(driver="aravis", device="x", trigger="free")
    device.send(1, 2, 5)
    assert device.answer(camera, 6, 7, 8, 9).pixels.item() == 8
    assert camera.lost == 2  # 3 and 4


def test_a_hardware_frame_counts_only_if_it_is_surely_the_parts(connect, device):
    camera = connect(driver="aravis", device="x", trigger="hardware", line="Line0")
    assert device.answer(camera, 1).pixels.item() == 1
    device.send(2)  # before its part's trigger, so the next frame would be the next part's
    device.is_awaited.clear()
    request = camera.request(time.perf_counter() + 0.001, 10)
    assert device.is_awaited.wait(10)
    time.sleep(0.1)
    device.send(3)
    assert request.wait().error
    assert camera.lost == 2


@pytest.mark.parametrize(
    "keys", [{}, {"early_ms": 200}, *({"early_ms": 200, "timeout_ms": ms} for ms in (50, 590))]
)
def test_a_missed_pulse_neither_shifts_the_frames_nor_stops_the_line(connect, device, keys):
    """A sensor pulses the camera 0.1 s before each trigger, and misses part 2."""
    camera = connect(driver="aravis", device="x", trigger="hardware", line="Line0", **keys)
    cycle, start, requests = 0.6, time.perf_counter(), []
    for part in range(1, 8):
        time.sleep(max(0, start + part * cycle - time.perf_counter()))
        device.send(*[part] * (part != 2))
        time.sleep(0.1)
        requests.append((part, camera.request(time.perf_counter(), cycle)))
    shown = {part: each.wait().pixels for part, each in requests}
    assert all(pixels is None or pixels.item() == part for part, pixels in shown.items())
    assert not keys or any(shown[part] is not None for part in (4, 5, 6, 7))


def test_a_frame_that_came_in_time_may_take_longer_to_convert(connect, device):
    camera = connect(driver="aravis", device="x", trigger="hardware", line="Line0", early_ms=300)
    request = camera.request(time.perf_counter(), 10)
    device.frames.put(Frame(lambda: time.sleep(0.5) or np.ones((1, 1))))
    assert request.wait().error is None


def test_early_ms_takes_one_frame_from_before_the_trigger_but_not_one_of_two(connect, device):
    camera = connect(driver="aravis", device="x", trigger="hardware", line="Line0", early_ms=1000)
    device.send(2)
    assert take(camera).pixels.item() == 2
    device.send(3, 4)
    assert take(camera).error


def test_aravis_takes_a_gige_cameras_pictures_and_finds_it_again(connect):
    if not shutil.which(FAKE):
        pytest.skip(f"{FAKE} is not on PATH")
    pytest.importorskip("gi")

    def start():
        process = subprocess.Popen([FAKE, "-i", "127.0.0.1"], stdout=subprocess.DEVNULL)
        connect.stack.enter_context(process)
        connect.stack.callback(process.kill)
        return process

    fake, features = start(), {"Width": 64, "Height": 48}
    camera = connect(driver="aravis", device="127.0.0.1", features=features, pixel_format="Mono16")
    first, second = take(camera).pixels, take(camera).pixels
    assert (first.shape, first.dtype) == ((48, 64, 1), np.uint16)
    assert (first != second).any()  # its ramp moves with each frame
    fake.kill()
    fake.wait()
    assert take(camera, 0.1).error
    start()
    # Aravis sends the unanswered trigger again, so the new camera may begin with a stray frame.
    # That is rightly refused, at the cost of one more connection.
    until(lambda: take(camera).error is None)
    assert camera.connections > 1 and take(camera).pixels.shape == (48, 64, 1)


@pytest.mark.parametrize("trigger", ["software", "free"])
@pytest.mark.parametrize(("name", "channels"), [("Mono12", 1), ("BayerRG12", 3)])
def test_pylon_gives_twelve_bits_and_colour(connect, trigger, name, channels):
    table = {"pixel_format": name, "features": {"Width": 64, "Height": 48}, "trigger": trigger}
    pixels = take(connect(driver="pylon", device="0815-0000", **table)).pixels
    assert (pixels.shape, pixels.dtype) == ((48, 64, channels), np.uint16)
    assert 0 < pixels.max() < 4096


def test_a_feature_that_the_camera_refuses_is_named_with_its_key(connect):
    camera = connect(False, driver="pylon", device="0815-0000", features={"Width": -1})
    until(lambda: "features.Width: it refuses" in camera.trouble)
    assert take(camera).error


def test_two_cameras_share_a_gentl_producer(connect):
    table = {"driver": "gentl", "trigger": "free", "producer": str(files("genicam") / "viky.cti")}
    grey, colour = connect(device="0", pixel_format="Mono8", **table), connect(device="1", **table)
    assert [take(each).pixels.shape[2] for each in (grey, colour)] == [1, 3]
    assert grey.connections == 1


def test_a_gentl_picture_is_not_in_a_buffer_that_later_frames_fill():
    producer = str(files("genicam") / "viky.cti")
    table = {"device": "0", "pixel_format": "Mono8", "trigger": "free", "producer": producer}
    settings = CameraSettings(driver="gentl", **table)
    with closing(driver_for("top", settings)(settings)) as device:
        first, *later = (device.grab(10).pixels() for _ in range(2 * BUFFERS + 1))
    assert not any(np.shares_memory(first, each) for each in later)


def test_opencv_gives_rgb_and_refuses_a_frozen_picture(connect, tmp_path):
    path = str(tmp_path / "still.avi")
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 100, (32, 32))
    for _ in range(500):
        video.write(np.full((32, 32, 3), (20, 100, 220), np.uint8))
    video.release()
    camera = connect(driver="opencv", device=path)
    assert np.allclose(take(camera).pixels[0, 0], (220, 100, 20), atol=5)
    with closing(OpenCVDevice(camera.settings)) as live:
        live.is_file = False
        live.grab(10).pixels()
        with pytest.raises(CameraError, match="frozen"):
            live.grab(10).pixels()


def test_a_stream_that_froze_since_the_last_part_is_refused(connect, monkeypatch):
    class Video:
        shown, step = 0, 1
        isOpened = release = lambda self: True

        def read(self):
            time.sleep(0.005)
            Video.shown += Video.step
            return True, np.full((2, 2), Video.shown)

    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: Video())
    camera = connect(driver="opencv", device=0)
    first = take(camera).pixels[0, 0]
    until(lambda: Video.shown > first)
    Video.step, frames = 0, camera.frames
    until(lambda: camera.frames > frames + 5)
    assert "frozen" in take(camera).error


def test_a_replayed_folder_goes_round_and_names_a_broken_file(connect, tmp_path):
    save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(b"\x89PNG")
    camera = connect(driver="folder", device=str(tmp_path))
    first, broken, again = (take(camera) for _ in range(3))
    assert "b.png" in broken.error
    assert np.array_equal(first.pixels, again.pixels)
