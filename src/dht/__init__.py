"""Classify surface defects with DHT.

    model = dht.train("images/")
    model.save("line3.dht")
    dht.load("line3.dht").predict(["part.png"])

Names are imported on first use, so that prediction never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dht.core.errors import DHTError
from dht.core.parallel import limit_spinning

if TYPE_CHECKING:
    from dht.core.result import Prediction
    from dht.evaluation.evaluation import evaluate
    from dht.models.backbones.dht import create_model
    from dht.runtime.model import Model, load
    from dht.training.pipeline import train

__version__ = "0.6.0"
__all__ = ["DHTError", "Model", "Prediction", "create_model", "evaluate", "load", "train"]
_HOMES = {
    "create_model": "models.backbones.dht",
    "evaluate": "evaluation.evaluation",
    "Prediction": "core.result",
    "Model": "runtime.model",
    "load": "runtime.model",
    "train": "training.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dht' has no attribute '{name}'")
    if name in ("create_model", "train"):  # which load torch
        limit_spinning()
    return getattr(import_module(f"dht.{_HOMES[name]}"), name)
