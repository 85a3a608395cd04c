"""The command that checks a data set."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dht.cli import options, output
from dht.core import progress

if TYPE_CHECKING:
    pass


def audit(
    data: options.Data,
    report: options.Report = None,
    as_json: options.AsJson = False,
    quick: Annotated[bool, Option("--quick", help="Skip the search for wrong labels.")] = False,
    good: options.Good = None,
    task: options.Task = "defect",
) -> None:
    """Find broken files, copies, leaks, shortcuts and likely wrong labels."""
    from dht.core.options import Options
    from dht.evaluation.html import write_report
    from dht.training.audit import audit as run

    report = report or Path("audit.report.html")
    options.check_output(report, data)
    result = run(data, Options.of(good=good, task=task), quick=quick)
    suspects = result.validation.suspects() if result.validation else []
    if as_json:
        print(json.dumps({"findings": [asdict(f) for f in result.findings], "suspects": suspects}))
    else:
        for finding in result.findings:
            output.say(finding.message, *(f"  {'  '.join(files)}" for files in finding.files[:20]))
            if len(finding.files) > 20:
                output.say(f"  and {len(finding.files) - 20} more, which --json lists")
        if suspects:
            output.say(f"Labels that may be wrong, the likeliest first: {len(suspects)}.")
        row = "  {image}  is {label}, looks like {suggested} ({confidence:.0%})"
        output.say(*(row.format(**each) for each in suspects))
        if not result.findings and not suspects:
            output.say("Nothing found.")
    write_report(report, f"Audit of {data.name}", result.validation, result.findings, is_audit=True)
    progress.note(f"Report: {report}")
