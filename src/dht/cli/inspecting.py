"""Commands that use a trained model."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import dht
from dht.cli import options, output
from dht.core import progress
from dht.core.errors import DHTError

if TYPE_CHECKING:
    from dht.core.result import Prediction
    from dht.runtime.engines import Device, Name

FEW_PIXELS = 10**6  # of the network's input, over all images


def _load(
    path: Path, images: list[str], engine: Name = "auto", device: Device = "auto"
) -> dht.Model:
    """OpenVINO must first compile the model, which a few small images do not repay."""
    model = dht.load(path, engine, device)
    canvas = model.manifest.preprocessing
    is_little = len(images) * canvas.height * canvas.width <= FEW_PIXELS
    if engine == "auto" and is_little and all(Path(image).is_file() for image in images):
        return dht.Model(model.file, "onnxruntime", device)
    return model


def _print_all(results: Iterable[Prediction], write: Callable[[Prediction], None]) -> None:
    count = errors = 0
    for result in results:
        write(result)
        count, errors = count + 1, errors + bool(result.error)
    if not count:
        raise DHTError("there is no image under those paths.")
    if errors:
        progress.note(f"error: {errors:,} of {count:,} images could not be scored.")
        raise typer.Exit(1)


def _results(model: dht.Model, paths: list[str], heatmaps: Path | None) -> Iterable[Prediction]:
    from dht.data.files import find_images
    from dht.runtime.overlays import with_overlays

    results = with_overlays(model, paths, heatmaps) if heatmaps else model.stream(paths)
    if sys.stderr.isatty() and not sys.stdout.isatty():  # on one terminal, rows are the progress
        return progress.track(results, sum(1 for _ in find_images(paths)), "Scoring")
    return results


def predict(
    model: options.ModelPath,
    paths: options.Images,
    as_json: Annotated[bool, Option("--json", description="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", description="Print CSV.")] = False,
    heatmaps: Annotated[
        Path | None, Option(description="Write an overlay for each image here.")
    ] = None,
    coco: Annotated[
        Path | None, Option(description="Also write the regions to this COCO file.")
    ] = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Classify images: pass, reject, review or error."""
    if as_json and as_csv:
        raise DHTError("--json and --csv exclude each other. Leave one out.")
    loaded = _load(model, paths, engine, device)
    write = output.json_row if as_json else output.text_row
    results = _results(loaded, paths, heatmaps)
    if coco:
        from dht.evaluation.coco import written_as_coco

        options.check_output(coco, model)
        results = written_as_coco(results, loaded, paths, coco)
    _print_all(results, output.csv_rows(loaded.manifest.labels) if as_csv else write)


def explain(
    model: options.ModelPath,
    paths: options.Images,
    out: Annotated[Path, Option(description="The folder for the overlays.")] = Path("heatmaps"),
    as_json: options.AsJson = False,
) -> None:
    """Show where in each image the model sees a defect."""
    from dht.core.regions import in_words

    def write(result: Prediction) -> None:
        output.text_row(result)
        if result.peak:
            output.say(f"  peak at x={result.peak['x']}, y={result.peak['y']}: {result.overlay}")
        output.say(*(f"  {in_words(region)}" for region in result.regions))

    _print_all(_results(_load(model, paths), paths, out), output.json_row if as_json else write)
