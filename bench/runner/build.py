"""Builds the kit's programs in a cache outside the tree, and errand in the checkout."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

KIT = Path(__file__).resolve().parents[1]
CHECKOUT = KIT.parent
CACHE = Path(os.environ.get("BENCH_CACHE", Path.home() / ".cache/a2a-bench")).resolve()
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CACHE / "target")).resolve()
# Left by building in the tree.
LITTER = {"node_modules", "__pycache__", "package-lock.json"}


def step(folder: Path, *command: str | Path, **env: str) -> None:
    subprocess.run(command, cwd=folder, env=os.environ | env, stdout=sys.stderr, check=True)


def cargo(package: str) -> list[str]:
    """Builds one package at a time, so that no program gets the features that another asks of a library."""
    step(KIT, "cargo", "build", "--release", "--quiet", "--locked", "--package", package, CARGO_TARGET_DIR=str(TARGET))
    return [str(TARGET / "release" / package)]


@functools.cache
def program(folder: str) -> list[str]:
    """Builds the driver, the floor or a peer, and returns the command that starts it."""
    source, work = KIT / folder, CACHE / "src" / folder
    if (source / "Cargo.toml").exists():
        return cargo(f"bench-{source.name}")
    shutil.copytree(source, work, ignore=lambda *_: LITTER, dirs_exist_ok=True)
    if (work / "package.json").exists():
        prefix = Path(shutil.which("node") or sys.exit("node is not installed")).resolve().parents[1]
        headers = {"npm_config_nodedir": str(prefix)} if (prefix / "include/node").exists() else {}
        install = ["npm", "install", "--silent", "--no-audit", "--no-fund"]
        step(work, *install, npm_config_build_from_source="true", **headers)
        return ["env", "NODE_ENV=production", "node", str(work / "server.js")]
    if not (CACHE / "py").exists():
        step(work, sys.executable, "-m", "venv", CACHE / "py")
    step(work, CACHE / "py/bin/pip", "install", "--quiet", "--disable-pip-version-check", "-r", "requirements.txt")
    return [str(CACHE / "py/bin/python"), str(work / "server.py")]


def client(name: str) -> list[str]:
    return cargo(f"bench-client-{name}")


@functools.cache
def errand(path: str, built: Path | None) -> str:
    """Finds `errand` or `examples/bench_agent` in the folder `built`, or else builds it."""
    if built is None:
        kind = "--example" if path.startswith("examples/") else "--bin"
        step(CHECKOUT, "cargo", "build", "--release", "--quiet", kind, Path(path).name)
        metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=CHECKOUT)
        built = Path(json.loads(metadata)["target_directory"]) / "release"
    if not (built / path).is_file():
        sys.exit(f"there is no {built / path}")
    return str((built / path).resolve())
