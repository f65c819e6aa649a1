"""Read out a run's gates, cluster its sequences by them, and measure whether its window is long enough.

    python -m seqexp.analyze run=last
    python -m seqexp.analyze run=last split=test clusters=3
    python -m seqexp.analyze run=last input=new.csv pool=last layer=0 gates=[update,reset]

It writes activations.npz, clusters.csv, counts.csv, units.csv, a page to explore them (explorer.html), reach.csv,
context.csv, truncation.png and, for a language model, position.csv, and logs them to the run. With input=, they go to
the output folder alone.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from seqexp.analysis.findings import Analysis, analyse
from seqexp.base.messages import log
from seqexp.cli.command import run_command
from seqexp.config.invocation import Invocation


def analyze(invocation: Invocation) -> None:
    from seqexp.analysis.report import Report
    from seqexp.inference.outputs import check_outputs
    from seqexp.inference.trained import TrainedModel
    from seqexp.runs.saved import open_run

    saved, request = open_run(Analysis, invocation.values)
    model = TrainedModel(saved)
    output = invocation.output
    assert output
    check_outputs([output / "result.json"], saved)
    findings = analyse(model, request)
    report = Report(model, findings)
    explorer = report.write(output)
    folder = None if request.input else f"analysis/{_name(findings.data, request)}"
    result = {"run_id": saved.run.id, "metrics": findings.metrics, "notes": findings.notes, "logged_as": folder}
    invocation.write_result(result)
    log.info(f"\n{report}\n\nWrote {', '.join(report.files)} to {output}.\nOpen {explorer.as_uri()}")
    if not folder:  # the store may be shared, and the input private
        return
    with saved.run.adding("The analysis", folder):
        for name in report.files:
            saved.run.add_file(f"{folder}/{name}", output / name)
        saved.run.write_text(f"{folder}/result.json", json.dumps(result, indent=2))
        saved.run.log_metrics(findings.metrics, saved.last_step())


def _name(data: str, request: Analysis) -> str:
    """As in test-clusters_3: each analysis that was asked for differently keeps its own files."""
    keys = [
        key
        for key in ("sample", "clusters", "pool", "layer", "gates", "lags", "seed")
        if getattr(request, key) != getattr(type(request), key)
    ]
    parts = [data, *(f"{key}_{getattr(request, key)}" for key in keys)]
    return "-".join(re.sub(r"[^\w.]+|\.\.+", "_", part, flags=re.ASCII).strip("_.")[:40] for part in parts)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("analyze", analyze, __doc__, arguments, keys=Analysis)


if __name__ == "__main__":
    main()
