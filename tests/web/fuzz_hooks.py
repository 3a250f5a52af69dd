"""Keeps schemathesis from waiting for long, and from deleting the queue of its examples."""

import schemathesis


@schemathesis.hook
def before_call(
    context: schemathesis.HookContext, case: schemathesis.Case, kwargs: dict[str, object]
) -> None:
    wait = (case.query or {}).get("wait")
    if isinstance(wait, str) and any(letter.isdigit() for letter in wait):
        case.query["wait"] = "20ms"
    if case.method == "DELETE" and (case.path_parameters or {}).get("name") == "orders":
        case.path_parameters["name"] = "spare"
