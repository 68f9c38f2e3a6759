"""What `explain` found, for the terminal, a bug report or programs."""

from __future__ import annotations

import json

from gpudoctor import reports
from gpudoctor.explainer import Diagnosis, Explanation
from gpudoctor.explainer.collectives import name_ranks
from gpudoctor.explainer.leads import Lead
from gpudoctor.explainer.verification import Verification
from gpudoctor.reports.layout import join_blocks, paint, wrap
from gpudoctor.result import Status
from gpudoctor.text import printable
from gpudoctor.version import VERSION

_SHOWN_QUOTES = 2
_NO_LEAD = Lead(
    "Nothing in the log shows why a job failed",
    "Check that the log has standard error too (`2>&1`). For a job that hangs now, run `gpudoctor attach`.",
)


def as_json(explanation: Explanation, verification: Verification | None = None, verbose: bool = False) -> str:
    verified = {"verification": verification.to_dict()} if verification else {}
    return json.dumps({**explanation.to_dict(), **verified}, indent=2) + "\n"


def as_text(explanation: Explanation, verification: Verification | None = None, verbose: bool = False) -> str:
    """The first line is never wrapped, so that the second always starts to say what to do."""
    blocks = []
    for position, cause in enumerate(explanation.causes):
        title = (
            paint(f"Also: {printable(cause.summary)}.", Status.WARN)
            if position
            else paint(_headline(cause), Status.FAIL)
        )
        blocks += [[title, *wrap(cause.fix, "Fix: ")], _details(cause, verbose)]
    if not explanation.causes:
        lead = explanation.lead or _NO_LEAD
        blocks.append([printable(f"No cause found. {lead.summary}."), *wrap(lead.advice, "Next: ")])
    blocks.append([line for note in _other_notes(explanation) for line in wrap(note, "Note: ")])
    return join_blocks(blocks + (_verification(verification, verbose) if verification else []))


def as_markdown(explanation: Explanation, verification: Verification | None = None, verbose: bool = False) -> str:
    """A bug report. All that came from the log is redacted, and set as code."""
    from gpudoctor.reports.formats.markdown_text import fenced
    from gpudoctor.reports.redact import redact_texts

    sections: list[tuple[str, list[str]]] = []
    for position, cause in enumerate(explanation.causes):
        title = f"## {'Also' if position else 'Root cause'}: `{cause.cause}`; blame: the {cause.blame}"
        sections += [
            (title, [_headline(cause), f"Fix: {cause.fix}", f"Where: {_place(cause)}"]),
            ("### Error", cause.evidence),
            ("### Traceback", cause.traceback),
            ("### What followed from it", cause.consequences if verbose else []),
        ]
    if not explanation.causes:
        sections.append(("## No cause found", [str(explanation.lead or _NO_LEAD)]))
    sections.append(("## Notes", _other_notes(explanation)))
    sections.append(("## Verification", [verification.summary] if verification else []))
    redacted = iter(redact_texts([line for _, lines in sections for line in lines]))
    parts = [f"{title}\n\n{fenced([next(redacted) for _ in lines])}" for title, lines in sections if lines]
    return "\n\n".join([*parts, f"Explained by gpudoctor {VERSION}. User names and secrets were removed."]) + "\n"


RENDERERS = {"table": as_text, "json": as_json, "markdown": as_markdown}

_ORDINARY_WORDS = (
    "a", "activation", "all", "an", "another", "batch", "binary", "class", "compiled", "deterministic", "direct",
    "every", "lists", "mixed", "more", "no", "none", "offline", "one", "only", "other", "process", "processes", "rank",
    "ranks", "sampling", "some", "tensors", "text", "the", "there", "these", "this", "token", "traffic", "two", "your",
)  # fmt: skip


def _headline(cause: Diagnosis) -> str:
    """Names of programs and packages keep their case."""
    first, space, rest = printable(cause.summary).partition(" ")
    return f"{first.capitalize() if first in _ORDINARY_WORDS else first}{space}{rest}."


def _other_notes(explanation: Explanation) -> list[str]:
    return explanation.notes[1:] if explanation.lead else explanation.notes


def _details(cause: Diagnosis, verbose: bool) -> list[str]:
    place = _place(cause)
    lines = [f"Cause: {cause.cause}; blame: the {cause.blame}", *(wrap(place, "Where: ") if place else [])]
    lines += [line for quote in cause.evidence[: None if verbose else _SHOWN_QUOTES] for line in wrap(quote, "| ")]
    if verbose and cause.consequences:
        lines += ["What followed from it:", *(line for quote in cause.consequences for line in wrap(quote, "| "))]
    return lines


def _place(cause: Diagnosis) -> str:
    named = {"rank": cause.rank, "host": cause.host, "GPU": cause.gpu}
    origin = ", ".join(f"{label} {value}" for label, value in named.items() if value is not None)
    others = [rank for rank in cause.ranks if rank != cause.rank]
    parts = (
        origin,
        cause.file and f"line {cause.line} of {cause.file}",
        others and f"also reported by {name_ranks(others)}",
    )
    return "; ".join(part for part in parts if part)


def _verification(verification: Verification, verbose: bool) -> list[list[str]]:
    from gpudoctor.reports.grouping import problems
    from gpudoctor.reports.problems import describe

    report, summary = verification.report, wrap(verification.summary, "Verify: ")
    if not report:
        return [summary]
    if verbose:
        return [reports.render(report, "table", verbose).splitlines(), summary]
    examined = [f"Examined {host.python} on {name}." for name, host in report.hosts.items() if host.python]
    found = [describe(problem, verbose) for problem in problems(report.results)]
    return [[line for text in examined for line in wrap(text)], *found, summary]
