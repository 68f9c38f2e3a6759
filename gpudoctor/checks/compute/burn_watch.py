"""Watches the GPUs' state while they are under load."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from gpudoctor import Blame, Finding, Node, fail, node_check, warn
from gpudoctor.checks.state import pcie, thermal, xid
from gpudoctor.probes.nvidia.kernel_log import read_kernel_log
from gpudoctor.snapshot import GpuState
from gpudoctor.text import count

_INTERVAL_SECONDS = 0.5


@node_check("burn", level="deep")
def watch_burn(node: Node) -> Iterator[Finding]:
    """Reports only what began under load, and nothing if all stayed well."""
    from gpudoctor.probes.nvidia import nvml

    node.step("start NVML", setup=True)
    if nvml.start()[0].error:
        return
    readers = {gpu.index: nvml.GpuReader(GpuState(gpu.index, pci=gpu.pci)) for gpu in node.gpus}
    readers = {index: reader for index, reader in readers.items() if not reader.state.trouble}
    known = _logged(node)
    symptoms: dict[int, list[Finding]] = {index: [] for index in readers}
    is_last = False
    # With nothing to read it would take no step, and so count as hung.
    while readers and not is_last:
        is_last = node.link.told_to_finish(_INTERVAL_SECONDS)
        for index, reader in readers.items():
            node.step(f"read GPU {index}")
            reader.heat()
            reader.ecc_counts()
            symptoms[index] += thermal.judge(reader.state)
    logged = _logged(node)
    for gpu in map(node.machine.gpu, readers):
        node.step(f"read GPU {gpu.index}")
        readers[gpu.index].pcie()
        findings = list(_new_errors(gpu, readers[gpu.index].state))
        # One sample may be the blip of a clock change.
        if len(symptoms[gpu.index]) > 1 and not thermal.judge(gpu):
            findings.append(symptoms[gpu.index][-1])
        lines = {line.text for line, _ in known[gpu.index]}
        fresh = [(line, event) for line, event in logged[gpu.index] if line.text not in lines]
        # Without its readings, which are from before the load and would say that it has recovered.
        verdict = xid.judge_gpu(GpuState(gpu.index, pci=gpu.pci), fresh)
        if verdict.status.is_problem:
            findings.append(verdict)
        yield from (replace(f, summary=f"under load: {f.summary}", gpus=[gpu.index]) for f in findings)


def _logged(node: Node) -> dict[int, xid.Events]:
    return xid.events_by_gpu(replace(node.machine, kernel_log=read_kernel_log(node.root)))


def _new_errors(before: GpuState, after: GpuState) -> Iterator[Finding]:
    def risen(name: str) -> int:
        old, new = getattr(before, name), getattr(after, name)
        return 0 if old is None or new is None else new - old

    if (new := risen("volatile_uncorrected")) > 0:
        summary = count(new, "new uncorrectable ECC error")
        yield fail(summary, cause="ecc", blame=Blame.NODE, code="uncorrected", data={"count": new})
    elif (new := risen("volatile_corrected")) > 0:
        fix = "The data is intact. If the count keeps rising, run the vendor's diagnostics on the GPU."
        yield warn(count(new, "new corrected ECC error"), cause="ecc", fix=fix, code="corrected", data={"count": new})
    if (new := risen("pcie_replays")) >= pcie.MIN_NEW_REPLAYS:
        fix = "Reseat the card and its riser."
        yield warn(count(new, "new PCIe replay"), cause="pcie", fix=fix, code="replays", data={"count": new})
