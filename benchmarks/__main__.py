import argparse
import pkgutil
from importlib import import_module

import benchmarks

_HELPERS = ("__main__", "baseline", "harness", "relay")
SECTIONS = [
    each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name not in _HELPERS
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    sections = parser.parse_args().sections or SECTIONS
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    for name in sections:
        module = import_module(f"benchmarks.{name}")
        print(f"\n== {name}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
        module.main()


main()
