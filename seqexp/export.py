"""Write a saved run, with its best weights, for use without seqexp.

    python -m seqexp.export run=last format=onnx output=exported
    python -m seqexp.export run=last format=saved_model output=served
    python -m seqexp.export run=last format=ascend gate_order=rzh output=for_npu
    python -m seqexp.export run=last format=ascend train_steps=5000 output=for_npu

The files are read back and checked against the trained model before they appear in the output folder.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from seqexp.base.messages import log
from seqexp.cli.command import run_command
from seqexp.config.invocation import Invocation
from seqexp.formats.exporting import Export, export_run
from seqexp.inference.outputs import check_outputs
from seqexp.runs.saved import open_run


def export(invocation: Invocation) -> None:
    saved, request = open_run(Export, invocation.values)
    assert invocation.output
    check_outputs([invocation.output / "result.json"], saved)
    output = Path(os.path.expanduser(request.output)) if request.output else invocation.output / request.format
    result = export_run(saved, request, output.absolute())
    invocation.write_result(result)
    log.info(f"Exported run {saved.run.id} to {output}: {', '.join(result['files'])}.")
    log.info(f"Checked against the trained model: the largest difference is {result['difference']:.2g}.")
    if request.format == "ascend":
        log.info("That check used the plain equations. The script's operator path has not run on an NPU.")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("export", export, __doc__, arguments, keys=Export)


if __name__ == "__main__":
    main()
