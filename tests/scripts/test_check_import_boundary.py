"""The import-boundary checker, on small sample trees."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from scripts.check_import_boundary import main

REPOSITORY = Path(__file__).parents[2]
SCRIPT = REPOSITORY / "scripts" / "check_import_boundary.py"
HIVED = "github.com/vibed-project/hiveD"
MINDD = "github.com/vibed-project/mindD"
SIBLING = "github.com/vibed-project/other"
BASE = {"go.mod": f"module {HIVED}\n\ngo 1.25\n"}
BAD = "import mindd\n"


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def check(tmp_path, capsys):
    """Checks a tree: hiveD's go.mod, unless given as None, and the files."""

    def run(files, *flags):
        write(tmp_path, BASE | files)
        return main([str(tmp_path), *flags]), capsys.readouterr().out

    return run


def places(output):
    return re.findall(r"^(\S+:\d+): ", output, re.MULTILINE)


def each(path, *texts, start=""):
    return [(path, start + text) for text in texts]


def settings(text):
    return {"pyproject.toml": f"[tool.import-boundary]\n{text}\n"}


# In each of these, the last line is the violation.
VIOLATIONS = [
    *each(
        "app/agent.py",
        "import mindd",
        "import os, memsidecar.client as client",
        "from mindd.kv import get, put",
        "from mindd import *",
        "lazy import mindd",
        "lazy from mindd.kv import get",
        "__lazy_import__('mindd')",
        "def load():\n    import mindd",
        "if TYPE_CHECKING:\n    from mindd import Client",
        "try: pass\nexcept OSError:\n    match x:\n        case 1: import mindd",
        "try: pass\nfinally:\n    if x: pass\n    else: import mindd",
        "from .. import mindd",
        "from ..mindd.kv import get",
        "from ._vendor.mindd import Client",
        "from vendor import mindd",
        "importlib.import_module('mindd.kv')",
        "import importlib as il\nil.import_module(name='mindd')",
        "from importlib import import_module as load\nload('mindd')",
        "load = importlib.import_module\nload('mindd')",
        "load = __import__\nload('memsidecar')",
        "builtins.__import__('mindd', fromlist=['kv'])",
        "import_module('.kv', 'mindd')",
        "import_module('..kv', package='mindd.v1')",
        "import_module(f'mindd.{block}')",
        "import_module('mindd.' + block)",
        "import_module('mindd.%s' % block)",
        "import_module('mindd.{}'.format(block))",
        "SDK: Final = 'mindd'\nimport_module(SDK)",
        "pytest.importorskip('mindd')",
        "pattern = '\\d'\nimport mindd",
    ),
    ("src/app/agent.py", "from ..mindd import kv"),
    ("stubs/agent.pyi", "from mindd import Client"),
    ("venv/create.py", "import mindd"),
    ("internal/vendor/billing.py", "import mindd"),
    ("gen/api.go", f'package api\nimport "{MINDD}"'),
    *each(
        "cmd/main.go",
        f'import "{MINDD}/gen/kv"',
        f'import kv "{SIBLING}"',
        f'import . "{MINDD}"',
        f'import (\n\t"fmt"\n\t_ "{MINDD}")',
        f'import "C"\nimport /* func */ `{MINDD}`',
        f'import ("{HIVED}/api"; "{SIBLING}")',
        f'import "{HIVED}-extras"',
        'import "\\x67ithub.com/vibed\\055project/\\u006fther"',
        'import "GitHub.com/Vibed-Project/other"',
        'import "memsidecar/gen/kv"',
        'import "github.com/someone/mindD/v2/client"',
        'import "go.example.com/memsidecar"',
        start="//go:build linux\n\n/* A command. */\npackage main\n",
    ),
    *each(
        "tools/go.mod",
        f"require {MINDD} v0.1.0",
        f'require (\n\tgolang.org/x/sys v0.1.0\n\t"{SIBLING}" v0.1.0 )',
        f"exclude (\n\ta.io/b v1.0.0\n)\nrequire {SIBLING} v0.1.0 // indirect",
        "require memsidecar v0.0.0",
        f"replace example.com/memory => {MINDD} v0.1.0",
        "replace example.com/memory => ../../mindD",
        f"tool {MINDD}/cmd/mindctl",
        start=f"module {HIVED}/tools\n",
    ),
    *each("go.work", "use ../mindD", f"use .\nreplace {SIBLING} => ../other"),
    *each(
        "requirements.txt",
        "mindd",
        "# pinned\nMindD[grpc] >= 0.1 ; python_version > '3.10'  # why",
        "httpx==1 \\\n  --hash=sha256:00\nmemsidecar==0.1",
        "mindd @ https://example.com/latest.zip",
        "sdk @ git+https://github.com/vibed-project/MemorySidecar@main#subdirectory=sdk",
        f"-e git+ssh://git@{SIBLING}.git@release/1",
        "-e git+ssh://git@github.com:22/vibed-project/other.git",
        "-e git+git@github.com:vibed-project/other.git",
        "--editable=git+https://example.com/sdk.git#egg=mindd",
        "git+https://github.com/someone/mindD.git@v1",
        "https://example.com/a/b/c/mindd-0.1.0-py3-none-any.whl",
        "mindd-0.1.0.tar.gz",
        "-e ../mindD/sdk/python[grpc]",
        "-e ..\\mindD",
        f"-r https://{MINDD}/raw/main/requirements.txt",
    ),
    *[
        (name, "mindd")
        for name in ("dev-requirements.in", "requirements/ci.txt", "constraints.txt")
    ],
    *each(
        "agent/pyproject.toml",
        "[project]\nkeywords = ['mindd']\n# 'mindd'\ndependencies = [\n  'httpx',\n  'mindd']",
        '[project]\ndescription = """\n"a" # \\"""\n"""\ndependencies = ["mindd>=0.1"]',
        "[project.optional-dependencies]\n'a.b' = ['memsidecar']",
        "[build-system]\nrequires = ['mindd']",
        "[dependency-groups]\ndev = [{include-group = 'test'}, 'mindd']",
        "[tool.poetry.dependencies]\nmindd = '^0.1'",
        "[tool.poetry.group.dev.dependencies]\n\"MindD\" = {version = '*', optional = true}",
        "[tool.poetry.dev-dependencies]\nsdk = {git = 'git@github.com:vibed-project/other.git'}",
        "[tool.uv]\noverride-dependencies = ['mindd']",
        f"[tool.uv.sources]\nsdk = [{{git = 'https://{MINDD}', tag = 'v1'}}]",
        "[tool.uv.sources]\nsdk = {path = '../mindd'}",
        "[tool.pdm.dev-dependencies]\ntest = ['-e mindd @ file:///${PROJECT_ROOT}/sdk']",
        "[tool.hatch.envs.test]\nextra-dependencies = ['mindd']",
        "[tool.pixi.feature.test.pypi-dependencies]\nmindd = '*'",
        "[tool.flit.metadata.requires-extra]\ntest = ['mindd']",
        "[tool.tox.env_run_base]\ndeps = ['mindd']",
    ),
]

INNOCENT = [
    *each(
        "app/agent.py",
        "# import mindd\n'''\nimport mindd\n'''\nname = 'mindd'",
        "import mindd_client, minddless, app.mindd\nfrom app import mindd\nimport os as mindd",
        "from . import mindd\nfrom .mindd import Client",
        "import_module('.mindd', 'app')\nimport_module('.mindd', __package__)",
        "import_module(f'mindd{suffix}')\nprint('mindd')\nfind_spec('mindd')",
        "name = 'mindd'\ndef load(name):\n    import_module(name)",
        "def load(self, name):\n    self.name = 'mindd'\n    import_module(name)",
        "print 'broken, but names nothing forbidden'",
    ),
    ("tests/mindd/test_kv.py", "from .helpers import mindd"),
    ("proto/vendor/mindd/kv.proto", 'import "mindd/common.proto";'),
    ("template.go", "package {{.Name}}"),
    *each(
        "main.go",
        f'import ("{HIVED}"; mindd "{HIVED}/internal/mindd")',
        f'// import "{MINDD}"\n/*\nimport "{MINDD}"\n*/',
        f'import "fmt"\nconst source = `\nimport "{MINDD}"`',
        'import ("github.com/vibed-projects/a"; "github.com/mindd/b"; "github.com/a/b/mindd")',
        start="package main\n",
    ),
    *each(
        "tools/go.mod",
        f"require {HIVED}/api v0.1.0 // not {MINDD}\nreplace {HIVED} => ../",
        f"exclude {MINDD} v0.1.0",
        start="module tools\n",
    ),
    *each(
        "requirements.txt",
        "# mindd\nhttpx  # not mindd\nmindd-tools\npymindd\nagent[mindd]\n-e .[mindd]",
        "--extra-index-url https://example.com/mindd\n${EXTRA}",
        f"sdk @ git+https://{HIVED}.git#subdirectory=sdk",
        "git+https://github.com/someone/tools@mindd\n-e ../mindd.tools",
    ),
    *each(
        "pyproject.toml",
        f"[project]\nkeywords = ['mindd']\nurls.mindd = 'https://{MINDD}'",
        "[project.optional-dependencies]\nmindd = ['grpcio']",
        "[dependency-groups]\nmindd = ['grpcio']\ndev = [{include-group = 'mindd'}]",
        "[tool.poetry.group.mindd.dependencies]\nagent = {version = '1', extras = ['mindd']}",
        "[tool.uv]\nexclude-dependencies = ['mindd']",
    ),
    *[
        (f"{folder}/module.py", BAD)
        for folder in (".git", ".venv-3.12", "vendor", "web/node_modules", "lib/site-packages")
    ],
]

UNCHECKABLE = [
    ("a.py", "import mindd\ndef broken(:", "cannot be parsed"),
    ("a.py", "mindd = " + "(" * 5000, "cannot be parsed"),
    ("a.py", BAD.encode("utf-16"), "UTF-8"),
    ("a.py", Path("gone.py"), "No such file"),
    ("a.go", f'import "{MINDD}"', "package clause"),
    ("a.go", f'package a\nimport "{MINDD}', "line 2"),
    ("a.go", f'package a\n/* import "{MINDD}"', "line 2"),
    ("a.go", f'package a\nimport (\nfunc f() {{ "{MINDD}" }}', "parentheses"),
    ("a/go.mod", f"exclude (\nrequire {MINDD} v0.1.0", "not closed"),
    ("a/go.mod", f"{MINDD} v0.1.0", "directive"),
    ("a/pyproject.toml", "[project]\ndependencies = ['mindd'", "cannot be parsed"),
    ("requirements.txt", "pip install mindd", "line 1"),
    ("requirements.txt", "mindd".encode("utf-16"), "UTF-8"),
    ("requirements.txt", "-r gone.txt", "gone.txt:1: cannot be read"),
    ("pyproject.toml", "[tool", "bad settings"),
    *[
        ("pyproject.toml", f"[tool.import-boundary]\n{text}", cause)
        for text, cause in (
            ("forbidden = ['a']", "only `forbid` and `exempt`"),
            ("forbid = 'a'", "must be a list"),
            ("forbid = ['a, b']", "'a, b'"),
            ("exempt = [1]", "not 1"),
            ("exempt = ['']", "not ''"),
            ("exempt = ['go.mod']", '"go.mod" matches nothing'),
        )
    ],
]

# Files, exit code, and the places reported.
TREES = {
    "nothing to scan": ({"go.mod": None, "README.md": "mindd"}, 2, []),
    "an error does not cancel a violation": (
        {"a.py": "mindd(", "b.py": BAD},
        2,
        ["a.py:1", "b.py:1"],
    ),
    "environments by any name": (
        {"env/pyvenv.cfg": "", "env/a.py": BAD, "c/conda-meta/history": "", "c/a.py": BAD},
        0,
        [],
    ),
    "src as a package": ({"src/__init__.py": "from .mindd import Client"}, 0, []),
    "a line that pip refuses hides no include": (
        {"requirements.txt": "two words\n-r more", "more": "mindd"},
        1,
        ["more:1"],
    ),
    "a nested module's vendor tree": ({"t/go.mod": "module t", "t/vendor/a.py": BAD}, 0, []),
    "links are followed once": (
        {"a/a.py": BAD, "a/up": Path(".."), "b": Path("a"), "vendor/c/c.py": BAD}
        | {"c": Path("vendor/c"), "d.py": Path("vendor/c/c.py"), "loop": Path("loop")},
        1,
        ["a/a.py:1", "c/c.py:1", "d.py:1"],
    ),
    "included requirements, in a cycle": (
        {"requirements.txt": "-r deps/base.pip", "deps/base.pip": "-c ../requirements.txt\nmindd"},
        1,
        ["deps/base.pip:2"],
    ),
    "dynamic dependencies": (
        {"pyproject.toml": "[tool.setuptools.dynamic]\ndependencies.file = ['d']", "d": "mindd"},
        1,
        ["d:1"],
    ),
    "a copied-in sibling is not the repository's own": (
        {"copy/go.mod": f"module {SIBLING}", "go.work": "use .\nuse ./copy"},
        1,
        ["go.work:2"],
    ),
    "a client module named after mindD": (
        {"mindd/go.mod": f"module {HIVED}/mindd", "go.work": "use ./mindd"},
        0,
        [],
    ),
    "a workspace with no root module": (
        {"go.mod": None, "go.work": "use ./keeper\nuse ./copy", "copy/go.mod": f"module {MINDD}"}
        | {"keeper/go.mod": f"module {HIVED}/keeper\nrequire {HIVED}/api v0.1.0"},
        1,
        ["go.work:2"],
    ),
    "no go.mod, so nothing is the repository's own": (
        {"go.mod": None, "a.go": f'package a\nimport "{HIVED}"'},
        1,
        ["a.go:2"],
    ),
    "added names": (
        settings(f"forbid = ['acme-sdk', 'github.com/acme/', '{HIVED}/old']")
        | {"a.py": "import acme_sdk\nimport mindd", "requirements.txt": "Acme.SDK"}
        | {"a.go": f'package a\nimport "github.com/acme/b"\nimport "{HIVED}/old/c"'},
        1,
        ["a.go:2", "a.go:3", "a.py:1", "a.py:2", "requirements.txt:1"],
    ),
    "a relative import of an added name": (
        settings("forbid = ['app.old']")
        | {"lib/app/new/a.py": "from . import old\nfrom .. import old\nimport app_old"},
        1,
        ["lib/app/new/a.py:2"],
    ),
    "exemptions are as narrow as written": (
        settings("exempt = ['./interop/', 'tools/*.py:mindd']")
        | {"interop/a/b.py": BAD, "interop/broken.py": "mindd(", "interop2/a.py": BAD}
        | {"tools/a.py": "import mindd.kv\nimport memsidecar"},
        1,
        ["interop2/a.py:1", "tools/a.py:2"],
    ),
}


@pytest.mark.parametrize(("path", "text"), VIOLATIONS)
@pytest.mark.parametrize("windows", [False, True], ids=["plain", "bom-crlf"])
def test_violation_is_reported_once_at_its_line(check, path, text, windows):
    code, output = check({path: "\ufeff" + text.replace("\n", "\r\n") if windows else text})
    assert (code, places(output)) == (1, [f"{path}:{len(text.splitlines())}"])


@pytest.mark.parametrize(("path", "text"), INNOCENT)
def test_no_false_alarm(check, path, text):
    code, output = check({path: text})
    assert code == 0, output


@pytest.mark.parametrize(("path", "content", "cause"), UNCHECKABLE, ids=lambda v: str(v)[:30])
def test_what_cannot_be_checked_fails_with_its_cause(check, path, content, cause):
    code, output = check({path: content})
    assert code == 2
    assert cause in output


@pytest.mark.parametrize(("files", "code", "expected"), TREES.values(), ids=TREES)
def test_tree(check, files, code, expected):
    actual, output = check(files)
    assert (actual, places(output)) == (code, expected)


def test_output_is_sorted_and_ends_with_what_to_do(check):
    _, output = check({"b.py": "\n" * 8 + BAD * 2, "a.go": f'package a\nimport "{SIBLING}"'})
    findings, advice = output.split("\n\n")
    assert findings.splitlines() == [
        f"a.go:2: imports {SIBLING}, which belongs to a sibling project",
        "b.py:9: imports mindd, which belongs to mindD",
        "b.py:10: imports mindd, which belongs to mindD",
    ]
    assert "hand-written client" in advice


def test_flags_add_to_the_settings(check):
    files = settings("forbid = ['one']") | {"a.py": "import one\nimport two\nimport mindd"}
    _, output = check(files, "--forbid", "two", "--exempt", "a.py:mindd")
    assert places(output) == ["a.py:1", "a.py:2"]


def test_annotations_keep_a_file_name_as_text(check):
    _, output = check({"a,b:%\n\x1b.py": BAD}, "--github")
    assert output.startswith("::error file=a%2Cb%3A%25\\n\\x1b.py,line=1::imports mindd")


def test_credentials_in_a_url_are_not_printed(check):
    code, output = check({"requirements.txt": f"git+https://me:secret@{MINDD}?token=secret"})
    assert code == 1
    assert "secret" not in output


def run(*command, cwd):
    # -S hides every installed package.
    return subprocess.run(
        [sys.executable, "-S", *command], cwd=cwd, capture_output=True, text=True, check=False
    )


def test_this_repository_keeps_the_boundary(tmp_path):
    result = run(SCRIPT, cwd=tmp_path)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("folder", "git"), [("scripts", {}), ("ci/tools", {".git/HEAD": ""})])
def test_a_copy_checks_the_repository_that_it_sits_in(tmp_path, folder, git):
    write(tmp_path, git | {f"{folder}/README": ""})
    copy = shutil.copy(SCRIPT, tmp_path / folder)
    assert "nothing to scan" in run(copy, cwd=REPOSITORY).stdout
    write(tmp_path, {"a.py": BAD})
    result = run(copy, cwd=REPOSITORY)
    assert (result.returncode, places(result.stdout)) == (1, ["a.py:1"])


def test_a_missing_root_is_an_error(tmp_path):
    assert run(SCRIPT, "gone", cwd=tmp_path).returncode == 2


def test_the_hook_checks_the_repository_that_uses_it(tmp_path):
    [hook] = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    script, *arguments = shlex.split(hook["entry"])
    write(tmp_path, {"a.py": BAD})
    assert shutil.which(REPOSITORY / script), "pre-commit needs the script to be executable"
    assert places(run(REPOSITORY / script, *arguments, cwd=tmp_path).stdout) == ["a.py:1"]
