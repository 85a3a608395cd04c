"""Makes a DHT network by name, and reads and writes its weights."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from dht.core.errors import DHTError
from dht.core.presets import PRESETS, Architecture, Attention, Norm, Paper, architecture
from dht.models.backbones.compact import CompactDHT
from dht.models.backbones.network import DHT
from dht.models.backbones.paper import PaperDHT

SHIPPED = {PRESETS["nano"]: Path(__file__).with_name("nano.safetensors")}


def build(arch: Architecture, num_classes: int = 0) -> DHT:
    """With random weights."""
    return PaperDHT(arch, num_classes) if isinstance(arch, Paper) else CompactDHT(arch, num_classes)


def create_model(
    preset: str = "nano",
    num_classes: int = 0,
    *,
    pretrained: bool | None = None,
    attention: Attention = "hybrid",
    norm: Norm = "dtn",
) -> DHT:
    """A network of a named size. By default it has the shipped weights, where there are any."""
    model = build(architecture(preset, attention, norm), num_classes)
    if pretrained and model.arch not in SHIPPED:
        raise DHTError(
            f"no weights are shipped for '{preset}' with {attention} attention and {norm} norm. "
            "Train it with --from-scratch, or make weights with `dht pretrain`."
        )
    if pretrained is not False and model.arch in SHIPPED:
        head = model.head.state_dict(prefix="head.")
        model.load_state_dict(load_file(SHIPPED[model.arch]) | head)
    return model


def backbone_bytes(model: DHT, metadata: dict[str, str] | None = None) -> bytes:
    """The weights in 16 bits, as safetensors."""
    tensors = model.state_dict().items()
    halved = {k: (v.half() if v.is_floating_point() else v).contiguous() for k, v in tensors}
    return save(halved, metadata)


def load_backbone(path: Path) -> DHT:
    """Weights that `dht pretrain` wrote."""
    try:
        with safe_open(path, "pt") as file:
            preset = (file.metadata() or {}).get("preset", "nano")
        model = build(architecture(preset))
        model.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DHTError(f"{path} does not hold weights that `dht pretrain` wrote.") from error
    return model
