import argparse
import ast
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
DRIVERS = {"postgresql": ["psycopg[binary]"], "sqlite": [], "mariadb": ["mysqlclient"]}


def find_suites():
    """Each suite's options. They are read, not imported: a suite may need another environment."""
    suites = {}
    for path in sorted(FOLDER.glob("[a-z]*.py")):
        body = ast.parse(path.read_text()).body
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in body):
            suites[path.stem] = {
                name: ast.literal_eval(node.value)
                for node in body
                if isinstance(node, ast.Assign)
                and (name := ast.unparse(node.targets[0])) in ("SETTINGS", "DATABASES", "REQUIRES")
            }
    return suites


def databases_for(options, chosen):
    possible = options.get("DATABASES", DRIVERS)
    if chosen:
        return [chosen] if chosen in possible else []
    return ["postgresql"] if "postgresql" in possible else possible


def python_for(options, database):
    if "REQUIRES" not in options:
        return [sys.executable]
    packages = [f"--with={package}" for package in options["REQUIRES"] + DRIVERS[database]]
    uv = ["uv", "run", "--quiet", "--isolated", "--no-project", f"--python={sys.executable}"]
    return [*uv, f"--with-editable={FOLDER.parent}", *packages, "python"]


def run_suite(name, options, database, quick):
    with tempfile.TemporaryDirectory(prefix="idemmail_bench_") as scratch:
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": options.get("SETTINGS", "benchmarks.harness.settings"),
            "BENCHMARK_DATABASE": database,
            "BENCHMARK_SCRATCH": scratch,
        }
        command = [*python_for(options, database), "-u", "-m", "benchmarks.harness.suite", name]
        command += ["--quick"] * quick
        # Not subprocess.run(), which on Ctrl-C kills the suite before it drops its database.
        process = subprocess.Popen(command, cwd=FOLDER.parent, env=environment)
        try:
            return process.wait() == 0
        finally:
            process.wait()


def main():
    suites = find_suites()
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small sizes, for a rough figure")
    parser.add_argument("--database", choices=DRIVERS, help="on loopback (default: postgresql)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suite if name not in suites]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {', '.join(suites)}")

    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    broken = []
    for name in arguments.suite or suites:
        databases = databases_for(suites[name], arguments.database)
        if not databases:
            print(f"\nThe suite {name} does not run on {arguments.database}.")
        for database in databases:
            print(f"\n## {name}\n", flush=True)
            started = time.monotonic()
            if not run_suite(name, suites[name], database, arguments.quick):
                broken.append(f"{name} on {database}")
            print(f"\nThe suite took {time.monotonic() - started:.0f} s.", flush=True)
    return f"Did not finish: {', '.join(broken)}" if broken else 0


sys.exit(main())
