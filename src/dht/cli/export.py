"""The command that exports a model."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dht
from dht.cli import options, output


def export(
    model: options.ModelPath,
    out: Annotated[Path, Option(description="FILE.onnx, or FILE.xml for OpenVINO.")],
    samples: Annotated[
        list[str] | None, Option(description="Images to check on; else the training data.")
    ] = None,
    int8: Annotated[
        bool, Option("--int8", description="Quantize, if no decision changes.")
    ] = False,
    calibrate: Annotated[
        list[str] | None, Option(description="Images to calibrate INT8 on.")
    ] = None,
) -> None:
    """Write one graph, from raw pixels to a decision, and check it against the model."""
    from dht.export.writer import export as write

    options.check_output(out, model)
    count = write(dht.load(model), out, samples or (), int8=int8, calibrate=calibrate or ())
    checked = (
        f"{count} of your images" if count else "generated images; name real ones with --samples"
    )
    output.say(f"{out} gives the model's decisions on {checked}.")
