"""Runs checks that need no partner: in one worker for the node, or in one for each GPU, side by side."""

from __future__ import annotations

import time

from gpudoctor.check import Check
from gpudoctor.process.failures import CRASHED, RAISED, raised_here
from gpudoctor.process.threads import Background, in_parallel
from gpudoctor.process.waiting import HUNG, wait_for
from gpudoctor.result import Status
from gpudoctor.runner.attempt import Attempt, read_attempts, too_late
from gpudoctor.runner.record import is_busy, record
from gpudoctor.runner.results import WHOLE_NODE
from gpudoctor.runner.session import Session
from gpudoctor.subjects import START_CUDA, Node, NoLink


def run_tasks(session: Session, tasks: list[tuple[Check, list[int]]], step_limit: float | None = None) -> list[Attempt]:
    """Runs them in one worker, up to the first that fails. `step_limit` replaces --step-timeout."""
    pool = session.pool
    if session.clock.is_over:
        return [too_late(*tasks[0], session.clock)]
    server = pool.with_torch if tasks[0][0].needs_torch else pool.own
    worker = session.start(server, tasks)
    wait_for([worker], session.clock, session.show, step_limit=step_limit)
    attempts = read_attempts(worker, tasks, session.clock)
    if server is pool.examined or not _failed_to_start_cuda(session, attempts[-1]):
        return attempts
    # Try again in a fresh interpreter, so that a GPU is never blamed for our forking.
    rest = tasks[len(attempts) - 1 :]
    worker = session.start(pool.examined, rest)
    wait_for([worker], session.clock, session.show, step_limit=step_limit)
    again = read_attempts(worker, rest, session.clock)
    if not again[0].has_failed:
        pool.may_share_import = False
    return attempts[:-1] + again


def _failed_to_start_cuda(session: Session, attempt: Attempt) -> bool:
    if attempt.step.code != START_CUDA or not attempt.has_failed or is_busy(session.machine, attempt):
        return False
    return not attempt.failure or attempt.failure.kind in (RAISED, CRASHED)


def run_node_checks(session: Session, checks: list[Check]) -> None:
    """Runs them in one worker, and a new one after each failure. No check of the list may need another of it."""
    admitted = [(check, session.admit(check)) for check in checks]
    tasks = [(check, gpus) for check, gpus in admitted if gpus is not None]
    for check, gpus in tasks:
        if check.reads:
            attempt = _judge_snapshot(session, check, gpus)
            record(session, [attempt])
            _block_dependents(session, attempt)
    tasks = [(check, gpus) for check, gpus in tasks if not check.reads]
    while tasks:
        attempts = run_tasks(session, tasks)
        del tasks[: len(attempts)]
        for attempt in attempts:
            record(session, [attempt])
            _block_dependents(session, attempt)


def _judge_snapshot(session: Session, check: Check, gpus: list[int]) -> Attempt:
    """Runs a check that only reads the snapshot. It can't hang, so it runs here, and even after the time limit."""
    node = Node(NoLink(), session.machine, gpus)
    node.config = session.config(check)
    attempt, started = Attempt(check, gpus), time.monotonic()
    try:
        attempt.findings.extend(check(node))
    except Exception as problem:
        attempt.failure = raised_here(problem)
    attempt.seconds = time.monotonic() - started
    return attempt


def _block_dependents(session: Session, attempt: Attempt) -> None:
    id = attempt.check.id
    for result in session.results.of(id):
        # That some GPU is missing says nothing against those that are there.
        if result.status in (Status.FAIL, Status.ERROR) and (result.gpus or not attempt.check.lists_gpus):
            session.results.block(id, result.gpus)


def run_gpu_checks(session: Session, checks: list[Check]) -> None:
    """Runs them on each GPU in the order given. Results are written at the end, when GPUs can be compared."""
    runnable = []
    for check in checks:
        if session.obstacle(check, WHOLE_NODE) or not session.machine.chosen:
            session.admit(check)
        else:
            runnable.append(check)
    if not runnable:
        return
    beside = runnable[0].beside
    gpus = [gpu for gpu in session.machine.chosen if not session.obstacle(runnable[0], gpu)]
    if beside and gpus and session.options.device == "cuda" and not session.clock.is_over:
        watcher = session.start(session.pool.own, [(beside, gpus)])
        watching = Background(lambda: wait_for([watcher], session.clock))
        attempts = _run_on_all_gpus(session, runnable)
        watcher.tell_to_finish()
        watching.join()
        [watched] = read_attempts(watcher, [(beside, gpus)], session.clock)
        if watched.findings or watched.failure:
            record(session, [watched])
    else:
        attempts = _run_on_all_gpus(session, runnable)
    for check in runnable:
        record(session, [attempt for attempt in attempts if attempt.check is check])


def _run_on_all_gpus(session: Session, checks: list[Check]) -> list[Attempt]:
    gpus = session.machine.chosen
    waiting = {gpu: list(checks) for gpu in gpus}
    attempts: list[Attempt] = []
    if len(gpus) > 1 and not checks[0].in_turn:
        for made in in_parallel(lambda gpu: _run_on_gpu(session, waiting[gpu], gpu, is_alone=False), gpus):
            attempts += made
    for gpu in gpus:
        attempts += _run_on_gpu(session, waiting[gpu], gpu, is_alone=True)
    return attempts


def _run_on_gpu(session: Session, waiting: list[Check], gpu: int, is_alone: bool) -> list[Attempt]:
    """Removes from `waiting` the checks that it has dealt with.

    A plug-in that hangs beside other GPUs' workers may only have waited for them, so it stays, to be tried alone.
    """
    attempts: list[Attempt] = []
    while True:
        for check in waiting[:]:
            if reason := session.obstacle(check, gpu):
                session.results.pass_over(check, [gpu], reason)
                waiting.remove(check)
        if not waiting:
            return attempts
        made = run_tasks(session, [(check, [gpu]) for check in waiting])
        last = made[-1]
        if not is_alone and not last.check.is_built_in and last.failure and last.failure.kind == HUNG:
            del waiting[: len(made) - 1]
            return attempts + made[:-1]
        if last.has_failed:
            reason = "someone else is using this GPU" if is_busy(session.machine, last) else None
            session.results.block(last.check.id, [gpu], reason)
        attempts += made
        del waiting[: len(made)]
