"""The names of the workloads, and the choice among them."""

import sys

CORE = "send send-rest send-grpc send-1 send-large send-data get list stream stream-long idle"
WIDE = (
    "send-history send-0.3 send-tls-jwt send-escapes send-random send-10mb turns context-send context-list get-old "
    "list-filtered list-deep stream-rest stream-grpc fan-out slow-streams"
)
OF_CLIENTS = "send get send-large send-data stream"
CLIENTS = "errand,official"


def choose(choice: str, groups: dict[str, str], kind: str) -> list[str]:
    """Expands a list of groups and names, with commas between."""
    chosen = [name for word in choice.split(",") for name in groups.get(word, word).split()]
    known = " ".join(groups.values()).split()
    if not chosen or not set(chosen) <= set(known):
        sys.exit(f"unknown {kind} in {choice!r}: choose among {', '.join([*groups, *known])}")
    return list(dict.fromkeys(chosen))


def of_servers(choice: str | None) -> list[str]:
    return choose(choice or "core", {"core": CORE, "wide": WIDE}, "workload")


def of_clients(choice: str | None) -> list[str]:
    return choose(choice or "core", {"core": OF_CLIENTS}, "workload")


def clients(choice: str) -> list[str]:
    return choose(choice, {"all": CLIENTS.replace(",", " ")}, "client")
