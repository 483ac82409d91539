"""Keeps one server under mixed load, and prints by the minute what it holds."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from . import build, report
from .measure import outcome
from .servers import Rig, Running, Server, started

COLUMNS = ["RSS, MiB", "Descriptors", "-wal file, MiB", "Database, MiB"]


def mebibytes(db: Path | None, suffix: str) -> float:
    with contextlib.suppress(FileNotFoundError):
        return os.stat(f"{db}{suffix}").st_size / 2**20 if db else 0
    return 0


def sample(at: Running) -> list[float]:
    process = Path("/proc") / at.pid
    rss = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    return [rss, len(os.listdir(process / "fd")), mebibytes(at.db, "-wal"), mebibytes(at.db, "")]


def run(server: Server, minutes: float, rig: Rig) -> bool:
    """Returns whether every visit succeeded."""
    driver = ["taskset", "-c", rig.driver_cpu, *build.program("load")]
    with started(server, rig) as at:
        command = [*driver, at.url, at.pid, "soak", str(minutes * 60), str(rig.scale)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as load:
            try:
                report.table(f"{server.name}: the most in each minute, sampled every second", COLUMNS, [])
                start, minute = time.monotonic(), 0
                while load.poll() is None:
                    minute += 1
                    # The last minute takes in the visits that are still under way when the time is up.
                    end, samples = start + 60 * minute if minute < minutes else float("inf"), [sample(at)]
                    while load.poll() is None and time.monotonic() < end:
                        time.sleep(1)
                        samples.append(sample(at))
                    peaks = (report.number(max(column)) for column in zip(*samples, strict=True))
                    print(f"| {minute} | {' | '.join(peaks)} |", flush=True)
                stdout, stderr = load.communicate()
            finally:
                load.kill()
        time.sleep(1)
        print(f"| at rest | {' | '.join(map(report.number, sample(at)))} |")
    result = outcome(load.returncode, stdout, stderr)
    first = f", first: `{result['first_error']}`" if result["errors"] else ""
    visits = f"{result.get('ops', 0):,.0f} visits, {result.get('ops_per_s', 0):,.0f} a second"
    print(f"\n{visits}, {result['errors']} errors{first}")
    return not result["errors"]
