"""Commands that work from a station file."""

import json
import os
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dht.cli import options
from dht.cli.line import run_until_stopped, showing_events
from dht.cli.output import say
from dht.core.errors import DHTError

if TYPE_CHECKING:
    from dht.line.sources import Source
    from dht.line.station.simulation import Outcome

StationPath = Annotated[Path, Argument(metavar="STATION", description="A station file (TOML).")]
TOO_SLOW = 3  # the exit code


def run(
    station: StationPath,
    check: Annotated[
        bool, Option("--check", description="Check the file, and start nothing.")
    ] = False,
) -> None:
    """Run an inspection station: cameras and folders in, a PLC and other outputs out."""
    from dht.line.station.file import read_station
    from dht.line.station.station import checked, opened

    file, token = read_station(station), os.environ.get("DHT_TOKEN") or None
    if web := file.web:
        from dht.app.server import Server, check_token, listen, url_of

        try:
            check_token(web.host, token)
        except DHTError as error:
            raise DHTError(f"{station}: web.host: {error}") from error
    if check:
        checked(station, file)
        say(f"{station} has no mistakes. No camera or port was tried.")
        return
    with ExitStack() as stack:
        stack.enter_context(showing_events())
        if web:
            listener = stack.enter_context(listen(web.host, web.port, token, "web.port"))
        running = stack.enter_context(opened(station, file))
        sources: list[Source] = [running]
        lines = [f"Station '{file.name}' is running, and logs to {file.log.path}."]
        if running.cycles:
            lines.append(f"The PLC reaches it by {running.cycles.link.server.address}.")
        if web:
            from dht.app.service import create_app
            from dht.app.station import StationMetrics, station_routes

            routes = [station_routes(running)]
            app = create_app(running.inspector, token, web.queue, int(web.max_mb * 1e6), routes)
            app.state.metrics.registry.register(StationMetrics(running))
            sources.append(Server(app, listener))
            lines.append(f"Its pages are at {url_of(web.host, listener)}")
        lines += [
            f"Camera '{name}' replays a folder: no real part is seen."
            for name, camera in file.cameras.items()
            if camera.driver == "folder"
        ]
        run_until_stopped(sources, running.inspector, "\n".join(lines))


def capture(
    station: StationPath,
    folder: Annotated[Path, Argument(metavar="DIR", description="Where the images go.")],
    camera: Annotated[list[str] | None, Option(description="Only this camera. Repeatable.")] = None,
    count: Annotated[
        int | None, Option(ge=1, description="Stop after this many from each.")
    ] = None,
    every: Annotated[float, Option(ge=0, description="Seconds between pictures.")] = 1,
    plc: Annotated[
        bool,
        Option("--plc", description="Take one at each of the PLC's triggers, and answer review."),
    ] = False,
) -> None:
    """Collect training images from a station's cameras. It needs no model."""
    from dht.line.cameras.camera import Camera
    from dht.line.station.collecting import Collector
    from dht.line.station.file import read_station

    file = read_station(station, "products", "folders")
    if not file.cameras or (plc and not file.plc):
        raise DHTError(f"{station}: {'plc' if file.cameras else 'cameras'} is missing.")
    if unknown := [name for name in camera or () if name not in file.cameras]:
        raise DHTError(f"there is no camera '{unknown[0]}'. Name: {', '.join(file.cameras)}.")
    cameras = {name: Camera(name, file.cameras[name]) for name in camera or file.cameras}
    collector = Collector(cameras, folder, count, every, file.plc if plc else None)
    with showing_events():
        run_until_stopped([collector], None, f"Saving images in {folder}. Ctrl-C stops it.")
    for name, saved in collector.saved.items():
        say(f"{name}: {saved:,} images saved, {cameras[name].lost:,} frames lost.")


def simulate(
    station: StationPath,
    images: Annotated[
        Path | None,
        Argument(metavar="[DIR]", description="Images to replay, or a folder for each camera."),
    ] = None,
    cycle_ms: Annotated[
        float | None,
        Option(ge=1, description="From one part to the next; the deadline by default."),
    ] = None,
    parts: Annotated[
        int | None, Option(ge=1, description="One for each image by default, and at least 100.")
    ] = None,
    product: Annotated[
        list[str] | None, Option(description="Repeat it to change at each part.")
    ] = None,
    log: Annotated[Path | None, Option(description="Keep the results in this log.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Play the PLC and the cameras, and measure whether a station keeps its cycle time."""
    from dht.line.station.file import read_station
    from dht.line.station.simulation import Simulation, on_a_desk
    from dht.line.station.station import opened

    file = read_station(station, "folders")
    if log and log.resolve() == file.log.path.resolve():
        raise DHTError(f"{log} is the line's own log, which is for real parts. Name another.")
    with tempfile.TemporaryDirectory(prefix="dht-") as folder:
        desk = on_a_desk(file, images, Path(folder), log, cycle_ms)
        with opened(station, desk) as running:
            simulation = Simulation(running, product or [], parts, cycle_ms)
            note = f"Sending {simulation.parts:,} parts, one every {simulation.cycle_ms:g} ms."
            run_until_stopped([running, simulation], running.inspector, note)
    outcome = simulation.outcome()
    if as_json:
        print(json.dumps(asdict(outcome)))
    else:
        _describe(outcome)
    if not outcome.keeps_up:
        raise Exit(TOO_SLOW)


def _describe(outcome: Outcome) -> None:
    counts = ", ".join(f"{count:,} {name}" for name, count in outcome.decisions.items())
    say(f"{outcome.parts:,} parts: {counts}.")
    for cause, count in outcome.errors.items():
        say(f"  {count:,} because {cause}")
    say(
        f"Trigger to result: median {outcome.median_ms:g} ms, 99th percentile "
        f"{outcome.p99_ms:g} ms, longest {outcome.longest_ms:g} ms."
    )
    limits = f"a cycle of {outcome.cycle_ms:g} ms with a deadline of {outcome.deadline_ms:g} ms"
    if outcome.keeps_up:
        say(f"It keeps {limits}. Add the camera's exposure and transfer time, and the PLC's scan.")
    elif outcome.late:
        say(f"It does not keep {limits}: {outcome.late:,} parts were late.")
    else:
        say("Parts that get an error take less time, so mend those and try again.")
