"""The cache, as `ug-tune cache` gives it. The dictionaries have the keys of its JSON.

`match` is a kernel's name or the start of a key, and `device` any part of a device's name.
"""

from typing import Any

from ._cli import objects, run


def _ask(command: str, match: str, device: str, state: str, server: str) -> str:
    filters = [*(["--device", device] if device else []), *(["--state", state] if state else [])]
    return run(
        "cache", command, "--json", *filters, *(["--", match] if match else []), server=server
    )


def entries(
    match: str = "", *, device: str = "", state: str = "", server: str = ""
) -> list[dict[str, Any]]:
    return objects(_ask("list", match, device, state, server))


def show(match: str, *, device: str = "", server: str = "") -> list[dict[str, Any]]:
    """As `entries`, with each one's `kernel` and the `history` of its trials."""
    return objects(_ask("show", match, device, "", server))


def stats(
    match: str = "", *, device: str = "", state: str = "", server: str = ""
) -> dict[str, Any]:
    return objects(_ask("stats", match, device, state, server))[0]


def export_text(match: str = "", *, device: str = "", state: str = "", server: str = "") -> str:
    return _ask("export", match, device, state, server)


def import_text(text: str, *, server: str = "") -> int:
    """Gives the number of entries that were new or better."""
    return objects(run("cache", "import", "--json", "-", server=server, stdin=text))[0]["imported"]
