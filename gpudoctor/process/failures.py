"""Why a worker did not finish its job."""

from __future__ import annotations

import re
import signal
from pathlib import Path
from typing import NamedTuple

from gpudoctor.process.clock import Clock
from gpudoctor.process.handles import Worker
from gpudoctor.process.waiting import HUNG, OUT_OF_TIME, PEER_FAILED, SLOW
from gpudoctor.text import first_line

# With the reasons for a kill, these are the kinds of failure.
RAISED, CRASHED, VANISHED = "raised", "crashed", "vanished"

_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_EVIDENCE_LINES = 6
# The C++ stack that follows torch's message would push the message out.
_NO_EVIDENCE = re.compile(r"NCCL INFO|^frame #\d+: |^<omitting python frames>")
_OUR_FOLDER = f"{Path(__file__).resolve().parent.parent}/"


class WorkerFailure(NamedTuple):
    """For an exception, `text` is all of it, and `location` the last line in the file that gpudoctor had called."""

    kind: str
    summary: str
    evidence: list[str]
    text: str = ""
    location: str | None = None
    signal: int | None = None

    @property
    def code(self) -> str:
        """For `Finding.code`."""
        return "timeout" if self.kind == OUT_OF_TIME else f"worker-{self.kind.replace(' ', '-')}"

    @property
    def summary_with_location(self) -> str:
        return f"{self.summary} (at {self.location})" if self.location else self.summary


def remoteness(failure: WorkerFailure) -> int:
    """Sorts the ranks' failures: the higher, the likelier that it only followed from another rank's."""
    return {CRASHED: 0, VANISHED: 1, RAISED: 2, PEER_FAILED: 4}.get(failure.kind, 3)


def read_failure(worker: Worker, clock: Clock) -> WorkerFailure:
    output = [first_line(line) for line in worker.output if line.strip() and not _NO_EVIDENCE.search(line)]
    evidence = [f"last step: {worker.step.label}", *output[-_EVIDENCE_LINES:]]
    for raised in worker.said("raised"):
        frames = [(file, line) for file, line in raised["frames"] if not file.startswith("<")]
        evidence += [f"raised at {file}:{line}" for file, line in frames[-1:]]
        return WorkerFailure(RAISED, first_line(raised["text"]), evidence, raised["text"], _called_line(frames))
    summaries = {
        HUNG: f'hung for {worker.limit:g} s at "{worker.step.label}"',
        SLOW: f'made no progress for {worker.limit:g} s at "{worker.step.label}"',
        OUT_OF_TIME: f'the run\'s time limit of {clock.timeout:g} s ran out at "{worker.step.label}"',
        PEER_FAILED: f'was waiting for a failed rank at "{worker.step.label}"',
    }
    if worker.killed_for:
        return WorkerFailure(worker.killed_for, summaries[worker.killed_for], evidence[1:])
    code = worker.exit_code
    if code is not None and -code in _CRASH_SIGNALS:
        return WorkerFailure(
            CRASHED, f'crashed with {signal.Signals(-code).name} at "{worker.step.label}"', evidence[1:]
        )
    how = "was lost" if code is None else f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
    summary = f'the worker {how} at "{worker.step.label}"'
    return WorkerFailure(VANISHED, summary, evidence[1:], signal=-code if code and code < 0 else None)


def raised_here(problem: Exception) -> WorkerFailure:
    """For a check that ran in the supervisor."""
    import traceback

    text, last = f"{type(problem).__name__}: {problem}", traceback.extract_tb(problem.__traceback__)[-1]
    return WorkerFailure(RAISED, first_line(text), [f"raised at {last.filename}:{last.lineno}"], text)


def _called_line(frames: list[tuple[str, int]]) -> str | None:
    """In a plug-in's traceback, the plug-in's own last line and not a library's."""
    called = next((file for file, _ in frames if not file.startswith(_OUR_FOLDER) and "importlib" not in file), None)
    return next((f"{file}:{line}" for file, line in reversed(frames) if file == called), None)
