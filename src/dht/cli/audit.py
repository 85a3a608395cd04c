"""The command that checks a data set."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from dht.cli import options, output
from dht.core import progress

SETS = 20  # of one finding, in the terminal


def audit(
    data: options.Data,
    report: options.Report = None,
    as_json: options.AsJson = False,
    quick: Annotated[
        bool, Option("--quick", description="Skip the search for wrong labels.")
    ] = False,
    good: options.Good = None,
    good_only: options.GoodOnly = False,
    task: options.Task = "defect",
) -> None:
    """Find broken files, copies, leaks, shortcuts and likely wrong labels."""
    from dht.core.options import Options
    from dht.core.records import Checks
    from dht.evaluation import checks
    from dht.evaluation.html import write_report
    from dht.training.audit import audit as run

    report = report or Path("audit.report.html")
    options.check_output(report, data)
    result = run(data, Options.of(good=good, good_only=good_only, task=task), quick=quick)
    suspects = result.validation.suspects() if result.validation else []
    measured = result.validation.model.manifest.checks if result.validation else Checks()
    if as_json:
        findings = [asdict(finding) for finding in result.findings]
        unusual = [each.model_dump() for each in measured.suspects]
        print(json.dumps({"findings": findings, "suspects": suspects, "unusual_good": unusual}))
    else:
        for finding in result.findings:
            output.say(finding.message, *(f"  {'  '.join(each)}" for each in finding.files[:SETS]))
            if len(finding.files) > SETS:
                output.say(f"  and {len(finding.files) - SETS} more, which --json lists")
        if suspects:
            output.say(f"Labels that may be wrong, the likeliest first: {len(suspects)}.")
        row = "  {image}  is {label}, looks like {suggested} ({confidence:.0%})"
        output.say(*(row.format(**each) for each in suspects))
        if measured.suspects:
            output.say(checks.suspects(measured), *(f"  {s.image}" for s in measured.suspects))
        if not (result.findings or suspects or measured.suspects):
            output.say("Nothing found.")
    write_report(report, f"Audit of {data.name}", result.validation, result.findings, is_audit=True)
    progress.note(f"Report: {report}")
