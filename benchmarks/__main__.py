import argparse
import pkgutil
import subprocess
import sys
import time
from importlib import import_module

import benchmarks

_HELPERS = ("__main__", "baseline", "harness", "relay")
SECTIONS = [
    each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name not in _HELPERS
]


def run(name: str) -> None:
    module, started = import_module(f"benchmarks.{name}"), time.monotonic()
    print(f"\n== {name}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
    module.main()
    print(f"({time.monotonic() - started:.0f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    choices = f"all, {', '.join(SECTIONS)}"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=choices)
    sections = parser.parse_args().sections or ["headline"]
    if sections == ["all"]:
        sections = [name for name in SECTIONS if name != "headline"]
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {choices}")
    if len(sections) == 1:
        run(*sections)
        return
    # A process each, so that none pays for another's imports and threads, or stops the rest.
    command = [sys.executable, "-m", "benchmarks"]
    if failed := [name for name in sections if subprocess.run([*command, name]).returncode]:
        sys.exit(f"these sections failed: {', '.join(failed)}")


main()
