"""Read out a run's gates, cluster its sequences by them, and write a page to explore them.

    python -m seqexp.analyze run=last
    python -m seqexp.analyze run=last split=all clusters=3
    python -m seqexp.analyze run=last input=new.csv pool=last layer=0 gates=[update,reset]

It writes activations.npz, clusters.csv, units.csv and explorer.html, and logs them to the run.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from seqexp import terminal
from seqexp.cli import Invocation, run_command
from seqexp.errors import RunError
from seqexp.messages import log

if TYPE_CHECKING:
    from seqexp.analysis.findings import Analysis


def analyze(invocation: Invocation) -> None:
    from seqexp.analysis.explorer import explorer_page
    from seqexp.analysis.findings import Analysis, analyse
    from seqexp.inference.saved import open_run
    from seqexp.inference.spreadsheet import write_csv
    from seqexp.inference.trained import TrainedModel

    saved, request = open_run(Analysis, invocation.values)
    model, output = TrainedModel(saved), invocation.output
    assert output
    findings = analyse(model, request)
    write_csv(output / "clusters.csv", [findings.clusters_table()])
    write_csv(output / "units.csv", [findings.units])
    page = explorer_page(model, findings)
    try:
        with (output / "activations.npz").open("wb") as file:
            findings.pooled.write(file)
        (output / "explorer.html").write_text(page, "utf-8")
    except OSError as error:
        raise RunError(f"Cannot write to {output}: {error.strerror}. Make room, or set hydra.run.dir.") from None
    folder = f"analysis/{_name(findings.data, request)}"
    result = {"run_id": saved.run.id, "metrics": findings.metrics, "notes": findings.notes, "logged_as": folder}
    invocation.write_result(result)

    log.info(
        f"\n{len(findings.sequences):,} sequences, by {findings.pool}/{findings.layer}/{'+'.join(findings.gates)}:"
    )
    for name, value in findings.metrics.items():
        log.info(f"  {name:<32}{terminal.number(round(value, 3)):>10}")
    log.info("\n".join(["", *findings.notes, "", f"Open {(output / 'explorer.html').absolute().as_uri()}"]))

    for name in ("activations.npz", "clusters.csv", "units.csv", "explorer.html"):
        saved.run.add_file(f"{folder}/{name}", output / name)
    saved.run.write_text(f"{folder}/result.json", json.dumps(result, indent=2))
    saved.run.log_metrics(findings.metrics, saved.last_step())
    saved.run.send(wait=True)
    log.info(f"Logged to run {saved.run.id} under {folder}/.")


def _name(data: str, request: Analysis) -> str:
    """As in test-clusters_3: each analysis that was asked for differently keeps its own files."""
    keys = [
        key
        for key in ("clusters", "pool", "layer", "gates", "seed")
        if getattr(request, key) != getattr(type(request), key)
    ]
    parts = [f"input_{Path(data).name}" if request.input else data, *(f"{key}_{getattr(request, key)}" for key in keys)]
    return "-".join(re.sub(r"[^\w.]+|\.\.+", "_", part, flags=re.ASCII).strip("_.")[:40] for part in parts)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("analyze", analyze, __doc__, arguments)


if __name__ == "__main__":
    main()
