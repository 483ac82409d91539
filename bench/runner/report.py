"""Prints results as Markdown tables."""

from collections.abc import Iterable

from .measure import Result, Results
from .servers import MEMORY_PEERS

SERVER_TABLES = {
    "Operations per second (streams: chunks; idle: streams opened)": ["ops_per_s"],
    "Server CPU, microseconds per operation": ["cpu_us_per_op"],
    "Latency of a whole call, p50 / p99 ms": ["p50_ms", "p99_ms"],
    "Server RSS in MiB / growth in KiB per operation": ["rss_mib", "rss_kib_per_op"],
}
CLIENT_TABLES = {
    "Operations per second (stream: chunks)": ["ops_per_s"],
    "Client CPU, microseconds per operation": ["cpu_us_per_op"],
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 3):.3g}"


def cell(result: Result, keys: list[str]) -> str:
    if result.get("unsupported"):
        return "-"
    if not result.get("ops"):
        return "FAIL"
    text = " / ".join(number(result[key]) for key in keys if result[key] is not None)
    return text + " !" * bool(result["errors"]) + " *" * (keys == ["ops_per_s"] and result.get("server_busy", 1) < 0.85)


def table(title: str, columns: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n### {title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def cost(result: Result) -> float | None:
    """CPU per operation, if the run was without errors."""
    return None if result["errors"] else result.get("cpu_us_per_op") or None


def best_peer(row: dict[str, Result]) -> tuple[float, str] | None:
    """The cost and the name of the cheapest in-memory peer."""
    return min(((cpu, name) for name in MEMORY_PEERS if name in row and (cpu := cost(row[name]))), default=None)


def ratios(row: dict[str, Result], ours: list[str]) -> list[str]:
    if not (best := best_peer(row)):
        return ["-"] * (len(ours) + 1)
    cells = [f"{best[0] / cpu:.2f}" if (cpu := cost(row[name])) else "-" for name in ours]
    return [best[1], *("FAIL" if row[name]["errors"] else text for name, text in zip(ours, cells, strict=True))]


def remarks(results: Results) -> None:
    for workload, row in results["medians"].items():
        for name, result in row.items():
            if result["errors"]:
                print(f"- {name} {workload}: {result['errors']} errors, first: `{result['first_error']}`")
            if result.get("cancel_errors"):
                print(f"- {name} {workload}: {result['cancel_errors']} cancels failed")
            if result.get("note"):
                print(f"- {name} {workload}: {result['note']}")


def show(results: Results) -> None:
    medians, of_servers = results["medians"], results["measured"] == "servers"
    names = list(next(iter(medians.values())))
    for title, keys in (SERVER_TABLES if of_servers else CLIENT_TABLES).items():
        table(title, names, ([workload, *(cell(row[n], keys) for n in names)] for workload, row in medians.items()))
    busy = "`*` the server's CPU was under 85% busy, so something else set the rate. " * of_servers
    print(f"\n{busy}`!` some calls failed. `-` cannot run it.")
    print(f"Runs of {results['seconds']:g} s at scale {results['scale']:g}; the median of {results['repeat']}.\n")
    remarks(results)

    ours = [name for name in names if name.startswith("errand")]
    if ours and any(map(best_peer, medians.values())):
        peer = "best in-memory peer" if of_servers else "official client"
        title = f"The {peer}'s CPU over errand's (above 1, errand is cheaper)"
        table(title, ["peer", *ours], ([workload, *ratios(row, ours)] for workload, row in medians.items()))
