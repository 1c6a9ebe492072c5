"""The layout that docs/extending.md describes, read from the source without importing it."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FLOORS = ("app", "solver", "compiler", "encodings", "heuristics", "ir")


def module_of(path):
    """`ir/text/__init__.py` is `("ir", "text")`."""
    return tuple(part for part in Path(path).with_suffix("").parts if part != "__init__")


def located(name):
    """The place in the repository of a dotted name under `ttsolve`."""
    parts = tuple(name.split(".")[1:])
    return parts if parts and parts[0] in FLOORS else ("app", *parts)


class Package:
    def __init__(self, sources):
        self.trees = {path: ast.parse(text) for path, text in sources.items()}
        self.modules = set(map(module_of, sources))

    def names_imported(self):
        """Wherever the statement stands: in a function or under TYPE_CHECKING too."""
        for path, tree in self.trees.items():
            for node in ast.walk(tree):
                if isinstance(node, ast.Import):
                    yield from ((path, alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    assert not node.level, f"{path}:{node.lineno} is a relative import"
                    yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)

    def imports(self):
        for path, name in self.names_imported():
            if name.split(".")[0] == "ttsolve":
                target = located(name)
                yield module_of(path), target if target in self.modules else target[:-1]

    def upward(self):
        return {(a, b) for a, b in self.imports() if FLOORS.index(a[0]) > FLOORS.index(b[0])}

    def circle(self):
        """Among the files and sub-folders of any one folder; a circle of modules is always one."""
        graph, because = defaultdict(set), {}
        for a, b in self.imports():
            depth = next((n for n in range(1, len(a) + 2) if a[:n] != b[:n]), None)
            if depth:
                graph[a[:depth]].add(b[:depth])
                because[a[:depth], b[:depth]] = f"{'/'.join(a)} imports {'/'.join(b)}"
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            nodes = error.args[1]
            return [because[pair] for pair in zip(nodes[1:], nodes, strict=False)]
        return []

    def users_of(self, *libraries):
        return {path for path, name in self.names_imported() if name.split(".")[0] in libraries}

    def twice_defined(self):
        places = defaultdict(list)
        for path, tree in self.trees.items():
            for node in ast.walk(tree):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(path)
        return {name: paths for name, paths in places.items() if len(paths) > 1}

    def importing_by_name(self):
        return {
            path
            for path, tree in self.trees.items()
            for node in ast.walk(tree)
            if isinstance(node, ast.Call)
            and ast.unparse(node.func).endswith(("import_module", "__import__"))
        }


@pytest.fixture(scope="module")
def package():
    files = (file for floor in FLOORS for file in (ROOT / floor).rglob("*.py"))
    return Package({f.relative_to(ROOT).as_posix(): f.read_text(encoding="utf-8") for f in files})


def test_imports_point_down(package):
    assert package.upward() == set()


def test_there_is_no_circle(package):
    assert package.circle() == []


def test_only_compiler_imports_triton_or_torch(package):
    assert {Path(path).parts[0] for path in package.users_of("triton", "torch")} == {"compiler"}


def test_no_class_name_means_two_things(package):
    assert package.twice_defined().keys() == set()


def test_only_the_two_lazy_tables_import_by_a_computed_name(package):
    assert package.importing_by_name() == {"app/__init__.py", "app/cli.py"}


def test_pyproject_lists_every_folder(package):
    text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    listed = ast.literal_eval(re.search(r"^packages = (\[.*?\])", text, re.M | re.S)[1])
    assert sorted(map(located, listed)) == sorted({Path(p).parent.parts for p in package.trees})


def test_faults_of_layout_are_found():
    faulty = Package(
        {
            "ir/a.py": "def f():\n    from ttsolve.solver import b\n    import torch.cuda\nclass Twin: ...",
            "solver/b.py": "class Twin: ...\nimportlib.import_module(name)",
        }
    )
    assert faulty.upward() == {(("ir", "a"), ("solver", "b"))}
    assert faulty.users_of("torch") == {"ir/a.py"}
    assert faulty.twice_defined() == {"Twin": ["ir/a.py", "solver/b.py"]}
    assert faulty.importing_by_name() == {"solver/b.py"}
    assert faulty.circle() == []


@pytest.mark.parametrize(
    "sources",
    [
        {
            "ir/a.py": "if TYPE_CHECKING:\n    from ttsolve.ir.b import B",
            "ir/b.py": "import ttsolve.ir.a",
        },
        {
            "ir/x/__init__.py": "from ttsolve.ir.x import a",
            "ir/x/a.py": "from ttsolve.ir.x import X",
        },
        {"app/x/a.py": "import ttsolve.y.a", "app/y/a.py": "", "app/y/b.py": "import ttsolve.x.a"},
    ],
    ids=["modules", "a package and its module", "folders alone"],
)
def test_circles_are_found(sources):
    assert len(Package(sources).circle()) == 2


def loaded_by(*arguments):
    script = "import sys, ttsolve.cli\ntry: ttsolve.cli.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_loads_no_analysis():
    ours = {name for name in loaded_by("--help") if name.startswith("ttsolve.")}
    wanted = ("cli", "commands", "commands.streams", "ir", "ir.errors")
    assert ours == {f"ttsolve.{name}" for name in wanted}


@pytest.mark.parametrize(("command", "solver"), [("memory", "ortools"), ("axis", "z3")])
def test_a_command_loads_only_its_own_solver(command, solver):
    loaded = loaded_by(command, ROOT / "examples" / "ir" / "tma_gemm.ttgir", "--no-triton")
    assert loaded & {"ortools", "z3", "triton"} <= {solver}
    assert "ttsolve.analyses.schedule" not in loaded
