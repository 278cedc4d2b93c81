#!/usr/bin/env python3
"""Check that a repository neither imports nor depends on mindD or another sibling of hiveD.

Reads Python and Go sources, go.mod, go.work, pyproject.toml and requirements files.
Exits 0 when clean, 1 on a violation, and 2 when it could not check.
"""

# Other repositories copy this file: it needs Python 3.15 and nothing outside the standard library.

import argparse
import ast
import contextlib
import io
import os
import re
import sys
import tomllib
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

FORBIDDEN = {
    "mindd": "belongs to mindD",
    "memsidecar": "belongs to mindD (under its old name)",
    "github.com/vibed-project": "belongs to a sibling project",
}
ADVICE = """\
hiveD must build without its sibling projects. Reach mindD through a hand-written client
(in Python, hived_memory) and drop the dependency. If a use is deliberate, add "PATH" or
"PATH:NAME" to `exempt` under [tool.import-boundary] in pyproject.toml, or pass --exempt."""


class Use(NamedTuple):
    """An import or a dependency, with every name under which it could be forbidden."""

    line: int
    what: str
    names: set[str]


class Include(NamedTuple):
    """A further requirements file, whatever it is called."""

    file: Path


class Finding(NamedTuple):
    path: str
    line: int
    message: str
    is_violation: bool = False  # otherwise something could not be checked


Reader = Callable[[Path], Iterable[Use | Include]]


# Names


def fold(name: str) -> str:
    name = name.strip().lower().rstrip("/")
    return name if "/" in name else name.replace("_", "-")


def prefixes(parts: Sequence[str], separator: str) -> set[str]:
    return {fold(prefix) for prefix in accumulate(parts, lambda a, b: a + separator + b)}


def module_names(parts: Sequence[str]) -> set[str]:
    """A Python module goes by its packages, and a vendored copy by its original name too."""
    starts = [i for i, part in enumerate(parts, 1) if part in ("vendor", "_vendor", "third_party")]
    return {name for start in (0, *starts) for name in prefixes(parts[start:], ".")}


def distribution_names(name: str) -> set[str]:
    return {re.sub(r"[-_.]+", separator, name.lower()) for separator in "-."}


def repository_names(path: str) -> set[str]:
    """A Go path or a URL goes by its prefixes, and by its repository, which a fork keeps."""
    host, *rest = parts = path.lower().split("/")
    first = 1 if host in ("github.com", "gitlab.com", "bitbucket.org") else 0  # skip the owner
    repositories = rest[first:2] if "." in host else []
    return prefixes(parts, "/") | {fold(re.sub(r"\.(git|v\d+)$", "", r)) for r in repositories}


def location(line: int, url: str) -> Use:
    """A dependency given as a URL, a folder or an archive. Credentials are left out."""
    address = re.sub(r"^[\w+]+://(?:[^/]*@)?|^[\w+]+@", "", url.replace("\\", "/"))  # scheme, user
    address = re.sub(r"^(?:www\.)?([\w.-]+)(?::\d+/|[:/])", r"\1/", address)  # port, or host:path
    address = re.split(r"[?#]|@(?=[^@]*$)", address)[0].rstrip("/").removesuffix(".git")  # revision
    last = re.sub(r"-v?\d.*\.(whl|zip|tar\.\w+|tgz)$", "", address.rpartition("/")[2])
    neighbours = re.findall(r"(?:\.\./)+([^/]+)", address)
    eggs = re.findall(r"[#&]egg=([\w.-]+)", url)
    names = repository_names(address).union(*map(distribution_names, [last, *neighbours, *eggs]))
    return Use(line, f"depends on {address}", names)


def read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig")


def tokens(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, str]]:
    line, position = 1, 0
    for match in pattern.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        yield line, match[0]


# Python

IMPORT_FUNCTIONS = {"import_module", "__import__", "__lazy_import__", "importorskip"}


def read_python(file: Path) -> Iterator[Use]:
    source = file.read_bytes()
    tree = ast.parse(source)
    for node in statements(tree):
        match node:
            case ast.Import():
                for alias in node.names:
                    yield python_import(file, alias.lineno, alias.name)
            case ast.ImportFrom():
                package = "." * node.level + (f"{node.module}." if node.module else "")
                for alias in node.names:
                    yield python_import(file, node.lineno, package + alias.name)
    if any(function.encode() in source for function in IMPORT_FUNCTIONS):
        for line, module in dynamic_imports(list(ast.walk(tree))):
            yield python_import(file, line, module)


def statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk without the expressions, which are most of a tree."""
    yield node
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for child in getattr(node, block, ()):
            yield from statements(child)


def python_import(file: Path, line: int, module: str) -> Use:
    parts = module.lstrip(".").split(".")
    names = module_names(parts)
    if level := len(module) - len(module.lstrip(".")):
        anchor = Path(*file.parent.parts[: max(0, len(file.parts) - level)])
        if anchor.name not in ("", "src") or (anchor / "__init__.py").exists():
            names = set()  # the dots lead to a package, not to the top level
        # Packages need no __init__.py, so any folder without one may be where names start.
        for top in anchor.parents:
            if not (top.name and (top / "__init__.py").exists()):
                package = anchor.relative_to(top).parts
                names |= module_names([*package, *parts]) - module_names(package)
    return Use(line, f"imports {module}", names)


def dynamic_imports(nodes: list[ast.AST]) -> Iterator[tuple[int, str]]:
    """Calls of import_module and the like, followed through aliases and string constants."""
    functions = set(IMPORT_FUNCTIONS)
    constants: dict[str, str] = {}
    bindings: Counter[str] = Counter()

    def is_importer(node: ast.expr) -> bool:
        return getattr(node, "attr", getattr(node, "id", None)) in functions

    def spell(node: ast.expr | None) -> str:
        """The string that an expression makes, with * for what only running it would tell."""
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name) if bindings[name] == 1:
                return constants.get(name, "*")
            case ast.JoinedStr(values):
                return "".join(map(spell, values))
            case ast.BinOp(left, ast.Add(), right):
                return spell(left) + spell(right)
            case ast.FormattedValue(text) | ast.BinOp(text, ast.Mod()):
                return spell(text)
            case ast.Call(ast.Attribute(text, "format")):
                return spell(text)
        return "*"

    for node in nodes:
        match node:
            case ast.alias(name, str(alias)) if name in IMPORT_FUNCTIONS:
                functions.add(alias)
            case ast.Name(name, ast.Store()) | ast.arg(name):
                bindings[name] += 1
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                if is_importer(value):
                    functions.add(name)
                elif isinstance(value, ast.Constant):
                    constants[name] = spell(value)

    for node in nodes:
        if isinstance(node, ast.Call) and is_importer(node.func):
            arguments = dict(zip(("name", "package"), node.args, strict=False))
            arguments |= {keyword.arg or "": keyword.value for keyword in node.keywords}
            module, package = spell(arguments.get("name")), spell(arguments.get("package"))
            if module.startswith(".") and package != "*":
                relative = module.lstrip(".")
                module = f"{package.rsplit('.', len(module) - len(relative) - 1)[0]}.{relative}"
            yield node.lineno, module


# Go

GO_STRING = r'"(?:\\.|[^"\\\n])*"|`[^`]*`'
GO_TOKEN = re.compile(rf"//.*|/\*(?s:.*?)\*/|{GO_STRING}|\w+|\S")
GO_MOD_TOKEN = re.compile(rf'//.*|{GO_STRING}|=>|(?:(?!//|=>)[^\s()"`])+|\S|\n')
GO_MOD_NOT_DEPENDENCIES = {"module", "go", "toolchain", "godebug", "exclude", "retract", "ignore"}


def unquote(token: str) -> str:
    if token.startswith('"'):
        return token[1:-1].encode().decode("unicode_escape")  # Go's escapes are also Python's
    return token.strip("`")


def read_go(file: Path) -> Iterator[Use]:
    """Imports come before all other declarations, and are the only strings there."""
    code = (t for t in tokens(GO_TOKEN, read_text(file)) if not t[1].startswith(("//", "/*")))
    if next(code, (1, ""))[1] != "package":
        raise ValueError("it does not start with a package clause")
    depth = 0
    for line, token in code:
        if token in ("const", "func", "type", "var"):
            break
        depth += (token == "(") - (token == ")")
        if token[0] in '"`' and len(token) > 1:
            yield Use(line, f"imports {unquote(token)}", repository_names(unquote(token)))
        elif not re.fullmatch(r"\w+|[().;]", token):
            raise ValueError(f"unexpected {token} on line {line}")
    if depth:
        raise ValueError("the parentheses of its imports do not match")


def go_directives(file: Path) -> Iterator[tuple[int, str, str]]:
    """Each argument in a go.mod or go.work, with its line and its directive."""
    directive, in_block = "", False
    for line, token in tokens(GO_MOD_TOKEN, read_text(file)):
        if token in ("(", ")"):
            if in_block == (token == "("):
                raise ValueError(f"unexpected {token} on line {line}")
            in_block = not in_block
        elif token == "\n":
            directive = directive if in_block else ""
        elif token.startswith("//"):
            continue
        elif directive:
            yield line, directive, unquote(token)
        elif token.isalpha():
            directive = token
        else:
            raise ValueError(f"line {line} does not start with a directive")
    if in_block:
        raise ValueError(f"its {directive} block is not closed")


def declared_module(go_mod: Path) -> str:
    try:
        return next((path for _, verb, path in go_directives(go_mod) if verb == "module"), "")
    except UNREADABLE:
        return ""  # the file is reported when its own turn comes


def read_go_mod(file: Path) -> Iterator[Use]:
    for line, directive, path in go_directives(file):
        if directive in GO_MOD_NOT_DEPENDENCIES:
            continue
        is_folder = path.startswith((".", "/"))
        module = declared_module(file.parent / path / "go.mod") if is_folder else path
        if module:
            yield Use(line, f"depends on {module}", repository_names(module))
        else:
            yield location(line, path)


def own_repositories(go_mods: Iterable[str], forbidden: Iterable[str]) -> set[str]:
    """The root module's repository; without one, those of all modules but a copied-in mindD."""
    if root_module := declared_module(Path("go.mod")):
        modules = [root_module]
    else:
        banned = {name for name in forbidden if "/" not in name}
        modules = [declared_module(Path(go_mod)) for go_mod in go_mods]
        modules = [module for module in modules if module and not repository_names(module) & banned]
    return {fold("/".join(module.split("/")[:3])) for module in modules}


# Python dependencies

REQUIREMENTS_FILE = re.compile(
    r"(requirements|constraints)[^/]*\.(txt|in)$|requirements/.*\.(txt|in)$"
)
REQUIREMENT = re.compile(
    r"""(?: (?:-r|-c|--requirement|--constraint) [\s=]* (?P<include>.+)
          | (?:(?:-e|--editable) [\s=]*)?
            (?: (?!git@) (?P<name>\w[\w.-]*+) (?<!\.whl|\.zip|\.tgz) (?<!\.tar\.gz)
                \s*+ (?:\[[^]]*\])? \s*+ (?: @\s*(?P<url>[^\s;]+) | [<>=!~;(] | -- | $ )
              | (?P<path> (?=\S*[./\\$]) [^-\s] [^\s;[]* ) )
          | - | $ )""",
    re.VERBOSE,
)
TOML_TOKEN = re.compile(
    r"""#[^\n]*|"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|[^#"']+""",
    re.DOTALL,
)
DEPENDENCY_KEY = re.compile(
    r"""  tool/(?:(?:poetry|pixi)/(?:.+/)?[\w-]*dependencies|poetry/requires-plugins|uv/sources)
              /(?P<name>[^/]+) (?:/(?P<field>.+))?
        | (?P<file> tool/setuptools/dynamic/(?:dependencies|optional-dependencies/[^/]+)/file )
        | build-system/requires
        | project/dependencies
        | (?:project/optional-dependencies|dependency-groups)/[^/]+
        | tool/(?:uv|pdm|rye|hatch|flit|tox)/(?:.+/)?
              (?:(?!exclude)[\w-]*dependencies|requires(?:-extra)?|deps) (?:/[^/]+)?""",
    re.VERBOSE,
)


def requirement(file: Path, line: int, text: str) -> Iterator[Use | Include]:
    if match := REQUIREMENT.match(text.strip()):
        if match["include"] and "://" not in match["include"]:
            yield Include(file.parent / match["include"].strip("\"'"))
        elif url := match["include"] or match["url"] or match["path"]:
            yield location(line, url.strip("\"'"))
        if match["name"]:
            yield Use(line, f"depends on {match['name']}", distribution_names(match["name"]))


def read_requirements(file: Path) -> Iterator[Use | Include]:
    invalid = []
    for line, text in tokens(re.compile(r"(?:\\\n|.)+"), read_text(file)):
        text = re.sub(r"(^|\s)#.*|\\\n", "", text).strip()
        yield from requirement(file, line, text)
        if not REQUIREMENT.match(text):
            invalid.append(line)
    if invalid:
        raise ValueError(f"line {invalid[0]} is not a requirement")


def toml_strings(text: str) -> Iterator[tuple[str, int, str]]:
    """Each string in a TOML document, with its key (as a/b/c) and its line."""

    def walk(key: str, value: object) -> Iterator[tuple[str, int, str]]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from walk(f"{key}/{name.split(':', 1)[-1]}", item)
        elif isinstance(value, list):
            for item in value:
                yield from walk(key, item)
        elif isinstance(value, str):
            line, _, string = value.partition(":")
            yield key[1:], int(line), string

    # tomllib keeps no positions, so once the text has proved valid each string is given its own.
    tomllib.loads(text)
    numbered = (
        re.sub(r"""^("{3}|'{3}|"|')""", rf"\g<1>{line}:", token)
        for line, token in tokens(TOML_TOKEN, text)
    )
    return walk("", tomllib.loads("".join(numbered)))


def read_pyproject(file: Path) -> Iterator[Use | Include]:
    for key, line, text in toml_strings(read_text(file)):
        if not (match := DEPENDENCY_KEY.fullmatch(key)):
            continue
        if match["file"]:
            yield Include(file.parent / text)
        elif match["name"]:
            yield from requirement(file, line, match["name"])
            if match["field"] in ("git", "url", "path", "file"):
                yield location(line, text)
        else:
            yield from requirement(file, line, text)


# The tree

MANIFESTS: dict[str, Reader] = {
    "go.mod": read_go_mod,
    "go.work": read_go_mod,
    "pyproject.toml": read_pyproject,
}
UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)


def reader_for(path: str) -> Reader | None:
    if path.endswith((".py", ".pyi")):
        return read_python
    if path.endswith(".go"):
        return read_go
    if path.endswith((".txt", ".in")) and REQUIREMENTS_FILE.search(path.lower()):
        return read_requirements
    return MANIFESTS.get(path.rpartition("/")[2])


def is_third_party(folder: Path, contents: set[str]) -> bool:
    if folder.name == "vendor":  # one that is not at the top of a project is ordinary code
        return len(folder.parts) == 1 or any((folder.parent / m).exists() for m in MANIFESTS)
    return (
        folder.name in (".git", "node_modules", "site-packages")
        or folder.name.startswith(".venv")
        or not contents.isdisjoint(("pyvenv.cfg", "conda-meta"))
    )


def find_files(on_error: Callable[[str, Exception], None]) -> Iterator[tuple[str, Reader]]:
    """What there is to read. Links are followed last, so a folder is read under its real name."""
    folders, seen = deque([("", Path.cwd())]), set()
    while folders:
        folder, real = folders.popleft()
        try:
            entries = list(os.scandir(real))
            contents = {entry.name for entry in entries}
            if real in seen or (folder and is_third_party(Path(folder), contents)):
                continue
            seen.add(real)
            for entry in entries:
                path = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    folders.appendleft((path + "/", Path(entry)))
                elif entry.is_symlink() and Path(entry).is_dir():
                    folders.append((path + "/", Path(entry).resolve()))
                elif (entry.is_symlink() or entry.is_file()) and (reader := reader_for(path)):
                    yield path, reader
        except OSError as error:
            on_error(folder.rstrip("/") or ".", error)


class Check:
    """One pass over the current directory."""

    def __init__(self, forbid: list[str], exempt: list[str]) -> None:
        self.forbidden = {fold(name): f"is forbidden here as {name}" for name in forbid} | FORBIDDEN
        # A file cannot use a.b.c, even by a relative import, without spelling c.
        words = {name: re.split("[./]", name)[-1].encode() for name in self.forbidden}
        self.python_words = {w.replace(b"-", b"_") for name, w in words.items() if "/" not in name}
        self.words = self.python_words | set(words.values())
        self.exemptions = exempt
        self.unused_exemptions = set(exempt)
        self.findings: dict[tuple[str, int, str], Finding] = {}
        self.own: set[str] = set()
        self.files = dict(find_files(self.could_not_read))

    def run(self) -> list[Finding]:
        if all(Path(path).name == Path(__file__).name for path in self.files):
            self.could_not_check(".", "nothing to scan: no Python, Go or dependency file is here")
        go_mods = (path for path in self.files if path.rpartition("/")[2] == "go.mod")
        self.own = own_repositories(go_mods, self.forbidden)
        for path, reader in list(self.files.items()):
            self.scan(path, reader)
        for exemption in self.unused_exemptions:
            self.could_not_check(".", f'exemption "{exemption}" matches nothing: remove or fix it')
        return sorted(self.findings.values())

    def scan(self, path: str, reader: Reader) -> None:
        try:
            if reader is read_python and not mentions(path, self.python_words):
                return
            for use in reader(Path(path)):
                if isinstance(use, Use):
                    self.judge(path, use)
                elif (included := Path(os.path.normpath(use.file)).as_posix()) not in self.files:
                    self.files[included] = read_requirements
                    self.scan(included, read_requirements)
        except UNREADABLE as error:
            # A template or a broken fixture that names nothing forbidden hides nothing.
            if isinstance(error, OSError | UnicodeError) or mentions(path, self.words):
                self.could_not_read(path, error)

    def judge(self, path: str, use: Use) -> None:
        names = use.names
        for own in self.own & names:
            names = {name for name in names if name.startswith(own + "/")}
        if (hits := names & self.forbidden.keys()) and not self.is_exempt(path, names):
            name = min(hits, key=len)
            finding = Finding(path, use.line, f"{use.what}, which {self.forbidden[name]}", True)
            self.findings.setdefault((path, use.line, name), finding)

    def is_exempt(self, path: str, names: set[str]) -> bool:
        matching = set()
        for exemption in self.exemptions:
            pattern, _, name = exemption.partition(":")
            pattern = Path(pattern.strip()).as_posix()
            if (not name or fold(name) in names) and fnmatchcase(path + "/", pattern + "/*"):
                matching.add(exemption)
        self.unused_exemptions -= matching
        return bool(matching)

    def could_not_read(self, path: str, error: Exception) -> None:
        if not self.is_exempt(path, set()):
            line = getattr(error, "lineno", None) or 1
            self.could_not_check(path, f"{explain(error)}; fix it or exempt it", line)

    def could_not_check(self, path: str, message: str, line: int = 0) -> None:
        self.findings[path, line, message] = Finding(path, line, message)


def mentions(path: str, words: Iterable[bytes]) -> bool:
    with io.FileIO(path) as file:
        text = file.readall().lower().replace(b"\0", b"")  # so that UTF-16 cannot hide a name
    return any(word in text for word in words)


def explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot be read: {error.strerror}"
    if isinstance(error, UnicodeError) or "null bytes" in str(error):
        return "cannot be read: it is not UTF-8 text, or holds a NUL byte"
    if isinstance(error, SyntaxError):
        return f"cannot be parsed by Python {sys.version.split()[0]}: {error.msg}"
    return f"cannot be parsed: {str(error) or 'it is nested too deeply'}"


# The command


def read_settings(flags: argparse.Namespace) -> dict[str, list[str]]:
    file = Path("pyproject.toml")
    match tomllib.loads(read_text(file)) if file.exists() else {}:
        case {"tool": {"import-boundary": table}}:
            if not isinstance(table, dict) or table.keys() - {"forbid", "exempt"}:
                raise ValueError("[tool.import-boundary] takes only `forbid` and `exempt`")
        case _:
            table = {}
    settings = {}
    for key, form, example in (
        ("forbid", r"\w[\w.~/-]*", '"acme_sdk" or "github.com/acme"'),
        ("exempt", r"[^:]+(:.+)?", '"tests/interop" or "tools/*.py:mindd"'),
    ):
        values = table.get(key, [])
        if not isinstance(values, list):
            raise ValueError(f"`{key}` must be a list of strings such as {example}")
        settings[key] = values + getattr(flags, key)
        for value in settings[key]:
            if not (isinstance(value, str) and re.fullmatch(form, value.strip())):
                raise ValueError(f"`{key}` takes strings such as {example}, not {value!r}")
    return settings


def render(finding: Finding, github: bool) -> str:
    path, message = (
        "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        for text in (finding.path, finding.message)
    )
    if not github:
        return f"{path}:{finding.line}: {message}" if finding.line else message
    path = path.replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
    place = f" file={path},line={finding.line}" if finding.line else ""
    return f"::error{place}::{message.replace('%', '%25')}"


def enclosing_repository() -> Path:
    folder = Path(__file__).parent.resolve()
    return next((f for f in (folder, *folder.parents) if (f / ".git").exists()), folder.parent)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("root", nargs="?", type=Path, help="default: the repository that this script sits in")
    add("--forbid", action="append", default=[], metavar="NAME", help="a package or a Go path")
    add("--exempt", action="append", default=[], metavar="PATH[:NAME]", help="a deliberate use")
    add("--github", action="store_true", help="print GitHub Actions annotations")
    flags = parser.parse_args(arguments)
    root = (flags.root or enclosing_repository()).resolve()
    if not root.is_dir():
        parser.error(f"{root} is not a directory")

    try:
        with contextlib.chdir(root), warnings.catch_warnings(action="ignore"):
            check = Check(**read_settings(flags))
            findings = check.run()
    except UNREADABLE as error:
        reason = error if type(error) is ValueError else f"pyproject.toml {explain(error)}"
        findings = [Finding(".", 0, f"bad settings: {reason}")]

    for finding in findings:
        print(render(finding, flags.github))
    if any(finding.is_violation for finding in findings):
        print(f"\n{ADVICE}")
    if not all(finding.is_violation for finding in findings):
        print(f"\nCould not check {root}.")
        return 2
    if not findings:
        print(f"The import boundary holds in {root} (files read: {len(check.files)}).")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
