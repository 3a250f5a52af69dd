"""Keeps schemathesis from waiting as long as it asks the node to."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    wait = (case.query or {}).get("wait")
    if isinstance(wait, str) and any(letter.isdigit() for letter in wait):
        case.query["wait"] = "20ms"
