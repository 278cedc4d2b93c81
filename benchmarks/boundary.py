"""The import-boundary checker beside import-linter, on the same real Python files.

Each runs as a fresh process, in turn, and must find the one forbidden import planted in the tree.
import-linter gets every core, and is timed both without its cache and with a warm one.
"""

import ast
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

FILES = 5_000
ROUNDS = 3
TARGET = 2.0

CHECKER = Path(__file__).resolve().parent.parent / "scripts" / "check_import_boundary.py"
LINT_IMPORTS = Path(sysconfig.get_path("scripts"), "lint-imports")
OURS = "check_import_boundary.py"
COMMANDS: dict[str, list[str | Path]] = {
    OURS: [sys.executable, CHECKER, "."],
    "import-linter, no cache": [LINT_IMPORTS, "--no-cache"],
    "import-linter, warm cache": [LINT_IMPORTS],
}
CONTRACT = """\
[importlinter]
root_package = corpus
include_external_packages = True

[importlinter:contract:boundary]
name = Boundary
type = forbidden
source_modules = corpus
forbidden_modules =
    mindd
    memsidecar
allow_indirect_imports = True
"""


def real_modules() -> Iterator[tuple[Path, str]]:
    """Installed packages, then the standard library, less the files that either tool would skip."""
    for library in ("purelib", "stdlib"):
        root = Path(sysconfig.get_path(library))
        for file in sorted(root.rglob("*.py")):
            path = file.relative_to(root)
            if all(part.isidentifier() for part in path.with_suffix("").parts):
                try:
                    source = file.read_text(encoding="utf-8")
                    with warnings.catch_warnings(action="ignore"):
                        ast.parse(source)
                except SyntaxError, ValueError:
                    continue
                yield library / path, source


def build_tree(root: Path, modules: list[tuple[Path, str]], mention_every: int | None) -> None:
    """One package holds everything, so no copy shadows a library that import-linter loads."""
    for number, (path, source) in enumerate(modules, 1):
        file = root / "corpus" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        mention = "\n# mindd\n" if mention_every and number % mention_every == 0 else ""
        file.write_text(source + mention, encoding="utf-8")
        for package in file.relative_to(root).parents[:-1]:
            (root / package / "__init__.py").touch()
    (root / "corpus" / "planted.py").write_text("import mindd\n")
    (root / ".importlinter").write_text(CONTRACT)


def seconds_to_find_the_import(command: list[str | Path], root: Path) -> float:
    start = time.perf_counter()
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - start
    if result.returncode != 1 or "planted" not in result.stdout:
        raise RuntimeError(f"{command} missed the import:\n{result.stdout}{result.stderr}")
    return elapsed


def measure(modules: list[tuple[Path, str]], mention_every: int | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        build_tree(root, modules, mention_every)
        rounds = [
            {name: seconds_to_find_the_import(command, root) for name, command in COMMANDS.items()}
            for _ in range(1 + ROUNDS)
        ][1:]  # the first round fills the caches
    return {name: statistics.median(times[name] for times in rounds) for name in COMMANDS}


def report(title: str, seconds: dict[str, float]) -> None:
    print(f"\n{title}")
    for name, elapsed in seconds.items():
        speedup = elapsed / seconds[OURS]
        verdict = "met" if speedup >= TARGET else "missed"
        comparison = f"{speedup:.2f}x ours, {speedup / TARGET:.2f} of the target: {verdict}"
        print(f"  {name:<26}{elapsed * 1000:6.0f} ms  {'' if name == OURS else comparison}")


def main() -> None:
    modules = list(islice(real_modules(), FILES))
    megabytes = sum(len(source.encode()) for _, source in modules) / 1e6
    print(f"{len(modules):,} files, {megabytes:.0f} MB; medians of {ROUNDS}; target {TARGET:g}x")

    whole = measure(modules)
    report("The files as they are", whole)
    report("One file in 100 mentions a forbidden name, so it is parsed", measure(modules, 100))
    growth = whole[OURS] / measure(modules[::10])[OURS]
    print(f"\nTen times the files take the checker {growth:.1f} times as long, start-up included.")


if __name__ == "__main__":
    main()
