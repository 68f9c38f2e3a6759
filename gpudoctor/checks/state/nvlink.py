"""NVLinks, and the fabric that NVSwitches make of them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator

from gpudoctor import Blame, Finding, Node, Status, Threshold, fail, node_check, ok, skip, warn
from gpudoctor.checks.state.readings import is_booting, numbers, rise, settle, smi
from gpudoctor.snapshot import GpuState
from gpudoctor.text import count

_POOR_HEALTH = {"unhealthy": "unhealthy", "limited": "limited in capacity"}
_RESTART_FABRIC_MANAGER = "`sudo systemctl restart nvidia-fabricmanager`"
_BOARD_MODULES = r"SXM|HBM3|\b(H200|G?B[23]00)\b(?! NVL)"
# Cards with bridges, and the meshes of Pascal and Volta, may rightly leave links unconnected.
_PARTLY_WIRED = r"PCIe|PCIE|\bNVL\b|RTX|Quadro|TITAN|\b(A30|A40|[PV]100)\b"
# The export models have eight links enabled. Whether they also list the others is not known.
_EXPORT_MODELS, _EXPORT_LINKS = r"\b[AH]800\b", 8

THRESHOLDS = {
    "min_links": Threshold(
        0, "fail if a GPU has fewer links up; 0 compares GPUs of the same model, and warns about links that are down"
    ),
    "crc_errors_per_second": Threshold(100, "warn at this rate of CRC errors", "DCGM"),
    "allow_fabric_in_progress": Threshold(
        False, "true if the fabric is meant to stay in progress, as with FABRIC_MODE=1"
    ),
}


@node_check("nvlink", needs=["devices"], thresholds=THRESHOLDS, reads=("gpus", "system"))
def nvlink(node: Node) -> Iterator[Finding]:
    """Each GPU's NVLinks are up, and their fabric is set up.

    A fabric that is not started, still in progress or failed is a failure: without Fabric Manager it stays "in
    progress" for ever. With NVSwitch, a GPU also fails if it has fewer links up than another GPU of the same model. In
    the first ten minutes after a boot, both only warn. It warns if the driver reports the fabric as unhealthy, or if
    the rate of CRC errors is high.

    Links that are down on every GPU in the same way, or on a node's only GPU, are a warning. Without NVSwitch, having
    fewer links than another GPU of the same model is also a warning, since a bridge may be left out on purpose. The
    check is skipped if no card has a bridge. Set min_links to the number of links that you expect.
    """
    for gpu in node.gpus:
        findings = [_excuse(node, finding) for finding in _judge(node, gpu)]
        if gpu.nvlinks:
            links = {"links": gpu.nvlinks, "links_up": gpu.nvlinks_up or 0}
            findings[0].metrics = {**links, **numbers(gpu, "nvlink_crc_errors")}
        what = "the state of its NVLinks" + ("; its fabric is set up" if gpu.fabric == "ready" else "")
        yield from settle(node, gpu, findings, ("nvlinks_up", "nvlinks", "fabric"), what)


def _judge(node: Node, gpu: GpuState) -> list[Finding]:
    if gpu.mig_instances is not None:
        return [skip("MIG instances don't use NVLink", code="mig")]
    if gpu.fabric == "in-progress" and node.config["allow_fabric_in_progress"]:
        return [skip("the fabric is not set up yet, which the config allows", code="fabric-in-progress")]
    # Links stay down until the fabric is set up, so a fault of the fabric is the whole story.
    problems = list(_fabric(node, gpu)) or [*_missing_links(node, gpu), *_crc_errors(node, gpu)]
    problems = problems or list(_fabric_health(gpu))
    if problems:
        return problems
    if gpu.nvlinks_up:
        return [ok(f"{gpu.nvlinks_up} of {gpu.nvlinks} links up", code="ok")]
    return [skip("no NVLink is connected" if _has_links(gpu) else "the driver shows no NVLink", code="no-links")]


def _excuse(node: Node, finding: Finding) -> Finding:
    if finding.status is not Status.FAIL or not is_booting(node):
        return finding
    return replace(
        finding,
        status=Status.WARN,
        summary=f"{finding.summary}, but the node booted minutes ago",
        fix=f"Check again in a few minutes. If nothing changes: {finding.fix}",
        data={**finding.data, "booting": True},
    )


def _fabric(node: Node, gpu: GpuState) -> Iterator[Finding]:
    summary = {
        "in-progress": "the fabric is still being set up, so CUDA can't start",
        "not-started": "the fabric's set-up has not started",
        "failed": f"the fabric's set-up failed: {gpu.fabric_error}",
    }.get(gpu.fabric or "")
    if summary:
        version = node.driver_version or "the driver's"
        fix = f"Ask the administrator to run {_RESTART_FABRIC_MANAGER}; its version must be {version}."
        if gpu.fabric == "in-progress":
            fix += (
                " If it is meant to stay in progress, set allow_fabric_in_progress = true under [nvlink] in the config."
            )
        yield fail(summary, cause="fabric-manager", blame=Blame.NODE, fix=fix, code=f"fabric-{gpu.fabric}")


def _fabric_health(gpu: GpuState) -> Iterator[Finding]:
    if gpu.fabric == "ready" and gpu.fabric_health in _POOR_HEALTH:
        fix = f"Show the administrator the Fabric section of `{smi(gpu, '-q')}`."
        summary = f"the driver reports the fabric as {_POOR_HEALTH[gpu.fabric_health]}"
        yield warn(summary, cause="nvlink", fix=fix, code=f"fabric-{gpu.fabric_health}")


def _missing_links(node: Node, gpu: GpuState) -> Iterator[Finding]:
    if gpu.nvlinks_up is None:
        return
    twins = node.machine.twins(gpu)
    up, best, least = gpu.nvlinks_up, max((twin.nvlinks_up or 0 for twin in twins), default=0), node.config["min_links"]
    state = f"`{smi(gpu, 'nvlink -s')}` shows the links."
    fix = f"Drain and reboot the node. If links stay down, inspect the board; {state}"
    unless = f"{fix} If they are down on purpose, set min_links under [nvlink] in the config."
    has = f"{count(up, 'link')} up"
    details = {"cause": "nvlink", "code": "links-down", "data": {"up": up, "links": gpu.nvlinks}}
    if least:
        if up < least:
            yield fail(f"{has}, the config expects {least:g}", blame=Blame.NODE, fix=fix, **details)
    elif up < best and any(_is_switched(node, each) for each in (gpu, *twins)):
        yield fail(f"{has}, the other GPUs have {best}", blame=Blame.NODE, fix=fix, **details)
    elif up < best:
        fix = f"Unless this is intended, reseat the card and its NVLink bridges; {state}"
        yield warn(f"{has}, the other GPUs have {best}", fix=fix, **details)
    elif 0 < up < _links_wired(gpu):
        yield warn(f"only {up} of {gpu.nvlinks} links up", fix=unless, **details)
    elif not up and _has_links(gpu) and _is_built_for_nvlink(node, gpu, twins):
        yield warn("every link is down, on a board that needs NVLink", fix=unless, **details)


def _crc_errors(node: Node, gpu: GpuState) -> Iterator[Finding]:
    errors, seconds, period = rise(gpu, "nvlink_crc_errors", node.machine.system.uptime) or (0, 1, "")
    if errors and errors / seconds >= node.config["crc_errors_per_second"]:
        yield warn(
            f"{errors / seconds:,.0f} CRC errors per second: {errors:,} {period}",
            cause="nvlink",
            fix=f"Inspect the links; `{smi(gpu, 'nvlink -e')}` shows which one.",
            code="crc-errors",
            data={"count": gpu.nvlink_crc_errors, "per_second": round(errors / seconds, 1)},
        )


def _links_wired(gpu: GpuState) -> int:
    """How many links should be up on a GPU that has any up; 0 if that can't be told."""
    if re.search(_EXPORT_MODELS, gpu.name or ""):
        return min(gpu.nvlinks or 0, _EXPORT_LINKS) if gpu.nvswitch else 0
    return 0 if re.search(_PARTLY_WIRED, gpu.name or "") and not gpu.nvswitch else gpu.nvlinks or 0


def _has_links(gpu: GpuState) -> bool:
    """When all links are down, nvidia-smi says so without counting them."""
    return bool(gpu.nvlinks) or (gpu.nvlinks is None and gpu.nvlinks_up == 0)


def _is_built_for_nvlink(node: Node, gpu: GpuState, twins: list[GpuState]) -> bool:
    """A virtual machine that has one GPU of such a board gets it with its links off."""
    is_board = bool(twins and re.search(_BOARD_MODULES, gpu.name or ""))
    return is_board or gpu.fabric == "ready" or node.machine.system.has_nvswitch


def _is_switched(node: Node, gpu: GpuState) -> bool:
    return gpu.fabric == "ready" or node.machine.system.has_nvswitch if gpu.nvswitch is None else gpu.nvswitch
