"""The command that makes backbone weights."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dht.cli import options, output


def pretrain(
    out: Annotated[
        list[Path], Option(description="The .safetensors file to write, for each preset.")
    ],
    preset: Annotated[
        list[str] | None, Option(description=f"{options.PRESET_NAMES} Repeatable.")
    ] = None,
    images: Annotated[Path | None, Option(description="Mix in these unlabelled images.")] = None,
    steps: Annotated[
        int | None, Option(ge=1, description="By default 3,000, or 7,000 from random weights.")
    ] = None,
    batch: Annotated[int, Option(ge=1, description="Images a step, at the least size.")] = 256,
    size: Annotated[
        list[int] | None, Option(ge=32, description="Image side; repeatable. 224 by default.")
    ] = None,
    teacher: Annotated[
        str, Option(description="A DINOv2 model's name or folder.")
    ] = "facebook/dinov2-small",
    warm_start: Annotated[
        bool | None,
        Option(
            "--warm-start/--from-scratch",
            description="Go on from shipped weights (the default, if any), or random ones.",
        ),
    ] = None,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Make backbone weights, by distillation on generated parts and surfaces."""
    for each in out:
        options.check_output(each)
    from dht.training.pretraining.distil import Recipe, distil

    presets, sizes = tuple(preset or ["nano"]), tuple(size or [224])
    recipe = Recipe(presets, steps, batch, sizes, teacher, images, warm_start, seed)
    if outcome := distil(recipe, out, device, options.seconds(time_limit)):
        output.say(f"Loss {outcome['last_loss']:.3f} after {outcome['steps']:,} steps.")
        output.say(f"Weights: {', '.join(map(str, out))}. Use them with `dht train --weights`.")
