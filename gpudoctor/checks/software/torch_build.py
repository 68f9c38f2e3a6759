"""Whether the examined environment has a torch that can use the driver."""

from __future__ import annotations

import re
import shlex
import warnings
from typing import Iterator

from gpudoctor import Blame, Finding, Node, error, fail, node_check, ok
from gpudoctor.checks.software.refused_variables import refused_variable
from gpudoctor.checks.state.driver import stray_library_failure
from gpudoctor.checks.state.readings import node_failure
from gpudoctor.facts import TorchBuild
from gpudoctor.probes import host
from gpudoctor.probes.nvidia.builds import DRIVER_FLOORS, install_advice, version_numbers
from gpudoctor.probes.nvidia.libraries import mapped_libraries
from gpudoctor.probes.nvidia.library_origin import library_origin
from gpudoctor.probes.packages import holds_only_gpudoctor
from gpudoctor.subjects import START_CUDA
from gpudoctor.text import dotted, first_line


@node_check("torch", needs=["driver", "devices"], level="standard", examined=True, tolerant=True, judges_torch=True)
def torch_build(node: Node) -> Iterator[Finding]:
    """torch imports, was built for CUDA, and can start it on this driver.

    Distinguishes a missing torch, a CPU-only build, an import that crashes, a variable whose value torch refuses, a
    driver too old for the build, a driver library that doesn't match the kernel module, and Fabric Manager being down.
    A ROCm build is not supported.
    """
    build = node.machine.torch
    assert build
    if build.missing:
        summary, fix = f"{build.python} has no torch", "Activate the job's environment, or name it with --python."
        if holds_only_gpudoctor():
            summary += ": that environment contains only gpudoctor"
        else:
            fix += f" If this is the job's environment: {install_advice(node.machine)}"
        yield fail(summary, code="missing", cause="no-torch", fix=fix)
    elif build.error:
        yield _judge_failed_import(node, build, build.error)
    elif node.machine.device == "cpu":
        yield ok(f"{build.version}, rehearsing on the CPU")
    elif build.hip:
        summary = f"not supported: torch {build.version} is a ROCm build, and gpudoctor checks CUDA"
        yield error(summary, fix="Use ROCm's tools on AMD GPUs, or a CUDA build of torch on NVIDIA's.")
    elif not build.cuda:
        summary = f"torch {build.version} was built without CUDA"
        yield fail(summary, code="cpu-only", cause="cpu-only-torch", fix=install_advice(node.machine))
    elif not node.gpus:
        yield ok(f"{build.version} imports; there is no GPU to start CUDA on")
    else:
        yield _start_cuda(node, build)


def _judge_failed_import(node: Node, build: TorchBuild, complaint: str) -> Finding:
    if refused := refused_variable("\n".join([complaint, *build.error_output])):
        refused.evidence += [first_line(" ".join(complaint.split())), *build.error_output]
        return refused
    fix = f"See why with `{shlex.quote(build.python)} -c 'import torch'`. {install_advice(node.machine)}"
    summary = f"torch can't be imported: {first_line(complaint)}"
    return fail(summary, code="import-failed", cause="library-conflict", fix=fix, evidence=build.error_output)


def _start_cuda(node: Node, build: TorchBuild) -> Finding:
    import torch

    node.step("start CUDA", setup=True, code=START_CUDA)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch's guesses about architectures; `arch` settles that
            torch.cuda.init()
    except Exception as problem:  # torch raises RuntimeError, AssertionError and errors of its own here
        finding = refused_variable(str(problem)) or _judge_refusal(node, build, str(problem))
        finding.evidence.append(first_line(str(problem)))
        return finding
    return ok(f"{build.version}, built for CUDA {build.cuda}")


def _judge_refusal(node: Node, build: TorchBuild, text: str) -> Finding:
    from gpudoctor.causes.matching import classify
    from gpudoctor.causes.signatures.device import cuda_error_cause

    driver, code = node.machine.driver, re.search(r"Error (\d{1,3}):", text)
    cause = classify(text) or (code and cuda_error_cause(int(code[1]))) or "cuda-error"
    major = version_numbers(build.cuda)[0]
    library = next(iter(mapped_libraries("cuda")), None)
    source = library_origin(node.root, library)
    if "forward compatibility" in text:
        fix = "Remove the cuda-compat folder from the library path. " + install_advice(node.machine)
        return fail("a CUDA compatibility library is loaded, which this GPU can't use", cause="driver-too-old", fix=fix)
    if cause == "driver-too-old" or (driver.cuda and driver.cuda[0] < major):
        summary = f"driver {driver.version} (CUDA {dotted(driver.cuda)}) is too old for torch's CUDA {build.cuda}"
        advice = install_advice(node.machine, older=True)
        floor = f"CUDA {major} needs driver {DRIVER_FLOORS[major]} or later. " if major in DRIVER_FLOORS else ""
        return fail(summary, cause="driver-too-old", fix=floor + advice)
    if cause == "fabric-manager":
        return node_failure(node, "CUDA does not start, since Fabric Manager is not ready", cause)
    if source:
        return stray_library_failure("CUDA does not start", library, source)
    if cause == "driver-mismatch":
        return fail("CUDA's driver library and the kernel module differ in version", cause=cause, blame=Blame.NODE)
    modules = host.loaded_modules(node.root)
    if "nvidia" in modules and "nvidia_uvm" not in modules:
        fix = "Ask the administrator to run `sudo modprobe nvidia_uvm`."
        return node_failure(node, "CUDA does not start, and nvidia_uvm is not loaded", "driver-down", fix)
    if cause in ("ecc", "gpu-lost"):
        return fail(f"CUDA does not start: {first_line(text, 160)}", cause=cause, blame=Blame.NODE)
    fix = (
        "In a container, add `compute` to NVIDIA_DRIVER_CAPABILITIES and pass /dev/nvidia-uvm. If CUDA starts in no "
        "environment here, ask the administrator to reload nvidia_uvm or reboot."
    )
    return fail("the driver lists GPUs, but CUDA does not start", cause=cause, blame=Blame.ENVIRONMENT, fix=fix)
