import ast
from graphlib import TopologicalSorter
from pathlib import Path

import django_idemmail

PACKAGE = Path(django_idemmail.__file__).parent
# Each may import from its own line and from those below.
LAYERS = [
    {"backends", "shortcuts", "api", "admin", "management", "urls", "apps", "checks", "testing"},
    {"accept", "tracking", "monitoring", "purge", "erase"},
    {"delivery"},
    {"transports"},
    {"keys"},
    {"database", "migrations"},
    {"models"},
    {"options"},
    {"message", "templating"},
    {"conf", "clock", "exceptions", "signals", "private", "request", "contexts", "threads"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def import_graph():
    """What each module imports from this package, wherever in the file it does so."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in paths if module != "__init__"}
    for module, imported in graph.items():
        for node in ast.walk(ast.parse(paths[module].read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("django_idemmail"):
                source = node.module.split(".")[1:]
                for alias in node.names:
                    submodule = ".".join([*source, alias.name])
                    imported.add(submodule if submodule in paths else ".".join(source))
    return graph


def test_imports_run_one_way():
    upward = [
        (module, imported)
        for module, imports in import_graph().items()
        for imported in imports
        if LEVELS[imported.split(".")[0]] < LEVELS[module.split(".")[0]]
    ]
    assert upward == []


def test_there_is_no_import_cycle():
    graph = import_graph()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_transports_know_no_models():
    graph = import_graph()
    reached = {module for module in graph if module.startswith("transports")}
    while further := {imported for module in reached for imported in graph[module]} - reached:
        reached |= further
    assert not [module for module in reached if module.startswith(("models", "database"))]
