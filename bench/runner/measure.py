"""Runs each workload on each contender in turn, and keeps the medians."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypedDict

from . import build
from .servers import TLS_JWT, NotStarted, Rig, Server, started

Result = dict[str, Any]


class Results(TypedDict):
    """What `--json` saves."""

    measured: str  # "servers" or "clients"
    seconds: float
    scale: float
    repeat: int
    medians: dict[str, dict[str, Result]]  # by workload, then by name


def outcome(status: int, stdout: str, stderr: str) -> Result:
    result: Result = json.loads(stdout) if status == 0 else {"errors": 1, "first_error": stderr.strip()}
    return result


def drive(command: list[str], rig: Rig, env: dict[str, str]) -> Result:
    pinned = ["taskset", "-c", rig.driver_cpu, *command]
    done = subprocess.run(pinned, env=os.environ | env, capture_output=True, text=True)
    return outcome(done.returncode, done.stdout, done.stderr)


def median(results: list[Result]) -> Result:
    """The run with the median CPU cost, carrying the errors of all runs."""
    middle = sorted(results, key=lambda result: result.get("cpu_us_per_op") or float("inf"))[len(results) // 2]
    failed = [result for result in results if result.get("errors")]
    first = failed[0]["first_error"] if failed else None
    return middle | {"errors": sum(result["errors"] for result in failed), "first_error": first}


def interleave(kind: str, names: list[str], chosen: list[str], rig: Rig, once: Callable[[str, str], Result]) -> Results:
    """The contenders take turns within each repeat, so that a drifting machine treats them alike."""
    medians = {}
    for workload in chosen:
        runs: dict[str, list[Result]] = {name: [] for name in names}
        for name in names * rig.repeat:
            runs[name].append(result := once(name, workload))
            print(json.dumps({kind: name, "workload": workload} | result), file=sys.stderr, flush=True)
        medians[workload] = {name: median(results) for name, results in runs.items()}
    return Results(measured=f"{kind}s", seconds=rig.seconds, scale=rig.scale, repeat=rig.repeat, medians=medians)


def servers(contenders: list[Server], chosen: list[str], rig: Rig) -> Results:
    driver, by_name = build.program("load"), {server.name: server for server in contenders}

    def once(name: str, workload: str) -> Result:
        if workload in by_name[name].lacks:
            return {"unsupported": True}
        try:
            with started(by_name[name], rig, secure=workload == TLS_JWT) as at:
                return drive([*driver, at.url, at.pid, workload, str(rig.seconds), str(rig.scale)], rig, at.env)
        except NotStarted as error:
            return {"errors": 1, "first_error": str(error)}

    return interleave("server", list(by_name), chosen, rig, once)


def clients(names: list[str], server: Server, chosen: list[str], rig: Rig) -> Results:
    programs = {name: build.client(name) for name in names}

    def once(name: str, workload: str) -> Result:
        with started(server, rig) as at:
            return drive([*programs[name], at.url, workload, str(rig.seconds)], rig, {})

    return interleave("client", names, chosen, rig, once)
