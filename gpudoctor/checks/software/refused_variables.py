"""Tells a torch that refuses a variable's value from one that is broken."""

from __future__ import annotations

import os
import re

from gpudoctor import Blame, Finding, fail
from gpudoctor.text import first_line


def refused_variable(complaint: str) -> Finding | None:
    """`complaint` is what torch said as its import, or the start of CUDA, failed."""
    # Imported late, as the signatures take long to load.
    from gpudoctor.causes.signature import occurrences, squeeze
    from gpudoctor.causes.signatures.variables import REFUSALS

    words = re.findall(r"\w+", complaint)
    for refusal in REFUSALS:
        name = next((name for name in refusal.variables if name in os.environ), None)
        is_said = any(any(occurrences(phrase, squeeze(complaint))) for phrase in refusal.phrases)
        if name and (is_said or any(phrase in words for phrase in refusal.vague_phrases)):
            summary = f"torch does not accept {name}={first_line(repr(os.environ[name]), 120)}"
            details = {"cause": "bad-setting", "code": "refused-variable", "data": {"variable": name}}
            return fail(summary, blame=Blame.ENVIRONMENT, fix=refusal.fix, **details)
    return None
