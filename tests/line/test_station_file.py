import re
import shutil
import sys
from pathlib import Path

import pytest
from station import GOOD, MODEL

from dht.line.station.file import read_station

BASE = """
[products.plate]
number = 1
model = "plate.dht"
[cameras.top]
driver = "folder"
device = "images"
[plc]
protocol = "modbus"
deadline_ms = 200
"""
PLATE, TOP, PLC = 'model = "plate.dht"', 'device = "images"', "deadline_ms = 200"
FOLDER, MODBUS = 'driver = "folder"', 'protocol = "modbus"'


@pytest.fixture
def check(cli, tmp_path):
    (line := tmp_path / "línea").mkdir()
    shutil.copy(MODEL, line / "plate.dht")
    (line / "images").mkdir()
    (line / "images" / "a.png").write_bytes(GOOD)

    def check(text, *words, encoding="utf-8"):
        (line / "station.toml").write_text(text, encoding)
        done = cli("run", line / "station.toml", *words)
        assert not list(line.glob("*.sqlite"))
        return done

    return check


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (PLC, "deadline = 200", "plc.deadline is not a key. Did you mean deadline_ms?"),
        (PLC, 'deadline_ms = "200"', "plc.deadline_ms must be a valid number"),
        (PLC, "deadline_ms = nan", "plc.deadline_ms must be a finite number"),
        (PLC, f"{PLC}\nlot = 'L7'", "plc.lot is not a key. It belongs in another table"),
        (PLC, f"{PLC}\nhost = '0.0.0.0'", "plc.allow is missing"),
        (PLC, f"{PLC}\nallow = ['0.0.0.0/0']", "plc.allow[1] must be an address"),
        (PLC, f"{PLC}\nallow = ['192.168.0.10']", "plc.host is loopback"),
        (PLATE, f"{PLATE}\nviews = ['top', 'top']", "products.plate.views names 'top' twice"),
        (PLATE, f"{PLATE}\nviews = 'top'", "products.plate.views must be a list"),
        (PLATE, "model = '~models/plate.dht'", "products.plate.model names"),
        (PLC, f"{PLC}\nusername = 'a'", "plc.username has no effect"),
        (MODBUS, "protocol = 'opcua'\nhost = '0.0.0.0'", "plc.username is missing"),
        (MODBUS, "protocol = 'opcua'\nusername = 'a'", "plc.certificate is missing"),
        (MODBUS, "protocol = 's7'", "plc.protocol must be 'modbus' or 'opcua'"),
        (PLATE, "", "products.plate.model is missing"),
        (PLATE, "model = 'no.dht'", "products.plate.model names"),
        (PLATE, "model = 'station.toml'", "products.plate.model: "),
        (PLATE, r'model = "C:\new\plate.dht"', "single quotes"),
        (PLATE, r'model = "C:\new\top.dht"', "products.plate.model holds a backslash"),
        (PLATE, f"{PLATE}\nviews = ['top', 'side']", "products.plate.views names 'side'"),
        (PLATE, f"{PLATE}\nclasses = {{stian = 1}}", "products.plate.classes.stian is not one of"),
        (PLATE, f"{PLATE}\nshadow = 'no.dht'", "products.plate.shadow: "),
        (PLATE, f"{PLATE}\n[products.b]\nnumber = 1\n{PLATE}", "products.b.number is that of"),
        (PLATE, f"{PLATE}\n[products.'../b']\n{PLATE}", "products.../b must be a name"),
        ("number = 1", "", "products.plate.number is missing"),
        ("number = 1", "number = true", "products.plate.number must be a valid integer"),
        (TOP, "device = 1.5", "cameras.top.device must be a number or a text"),
        (TOP, "device = 'nowhere'", "cameras.top.device: "),
        (FOLDER, "driver = 'aravis'\ntrigger = 'hardware'", "cameras.top.line is missing"),
        (FOLDER, "driver = 'aravis'\npixel_format = 'YUV422'", "cameras.top.pixel_format is not"),
        (FOLDER, "driver = 'opencv'\ntrigger = 'software'", "cameras.top.trigger must be"),
        (f"[plc]\n{MODBUS}\n{PLC}", "", "there is no [plc] to trigger it"),
        (PLC, f"{PLC}\n[log]\npath = 'plate.dht'", "log.path would overwrite products.plate.model"),
        (PLC, f"{PLC}\n[outputs]\nwebhook = 'mes'", "outputs.webhook must start with http"),
        (PLC, f"{PLC}\n[[folders]]\npath = 'images'\nproduct = 'b'", "folders[1].product is not"),
        (
            PLC,
            f"{PLC}\n[[folders]]\npath = 'images'\n[[folders]]\npath = '.'\nsort = 'images'",
            "folders[1].path is folders[2].sort",
        ),
        (PLC, f"{PLC}\n[web]\nhost = '0.0.0.0'", "needs a token"),
        ("[plc]", "[plc", "line 8"),
    ],
)
def test_a_mistake_is_named_with_its_key_before_anything_starts(check, old, new, message):
    done = check(BASE.replace(old, new), "--check")
    assert done.code == 1
    assert message in done.err


def test_a_file_from_notepad_is_read_and_one_in_utf16_is_named(check):
    assert check(BASE.replace("\n", "\r\n"), "--check", encoding="utf-8-sig").code == 0
    assert "UTF-8" in check(BASE, encoding="utf-16").err


def test_a_webcams_index_may_be_in_quotes(tmp_path):
    (path := tmp_path / "station.toml").write_text('[cameras.top]\ndriver = "opencv"\ndevice = "0"')
    assert read_station(path).cameras["top"].device == 0


def test_a_library_or_password_that_is_missing_is_named(check, monkeypatch):
    login = "protocol = 'opcua'\nusername = 'a'\ncertificate = 'a.der'\nprivate_key = 'a.pem'"
    assert "DHT_OPCUA_PASSWORD" in check(BASE.replace(MODBUS, login)).err
    monkeypatch.setitem(sys.modules, "dht.line.plc.modbus", None)
    assert "Install dht-vision[modbus]" in check(BASE).err


def test_the_example_in_the_docs_has_no_mistakes(check, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "station.md").read_text()
    for example in re.findall(r"```toml\n(name = .*?)```", page, re.S) or [""]:
        text = re.sub(r'"[\w/-]+\.dht"', '"plate.dht"', re.sub(r"(?m)^golden = .*", "", example))
        done = check(re.sub(r"(?m)^classes = .*", "", text), "--check")
        assert done.code == 0, done.err
