import argparse
import multiprocessing
import os
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

from campaign.plan import Plan
from campaign.play import play
from campaign.report import render
from campaign.schedule import schedule
from campaign.setups import DATABASES, Link
from campaign.tally import UNEXPLAINED, Tally

_WITH_SBIN = f"{os.environ.get('PATH', '')}:/usr/sbin"


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m campaign",
        description="Send email while things break, and judge by what the servers received.",
    )
    parser.add_argument("--seed", type=int, default=1, help="picks the faults (default: 1)")
    parser.add_argument(
        "--emails",
        type=int,
        help="logical emails in the storms of all set-ups; the other rounds add their own "
        "(default: 100000, or 1500 with --quick)",
    )
    parser.add_argument("--database", nargs="+", choices=DATABASES, default=DATABASES)
    parser.add_argument(
        "--backend",
        choices=["idemmail", "django"],
        default="idemmail",
        help="django is Django's own SMTP backend, which must fail",
    )
    parser.add_argument("--quick", action="store_true", help="a sample of the steps and doors")
    parser.add_argument(
        "--only", nargs="+", default=(), metavar="TEXT", help="rounds with one of these in the name"
    )
    parser.add_argument("--list", action="store_true", help="name the rounds, and run none")
    parser.add_argument("--jobs", type=int, default=5, help="sites at a time (default: 5)")
    parser.add_argument("--verbose", action="store_true", help="print a line for each round")
    arguments = parser.parse_args()
    if arguments.emails is None:
        arguments.emails = 1500 if arguments.quick else 100_000
    if min(arguments.emails, arguments.jobs) < 1:
        parser.error("--emails and --jobs must be 1 or more")
    return arguments


def missing_part(every_series):
    links = {series.setup.link for series in every_series}
    if not shutil.which("redis-server"):
        return "redis-server on the PATH"
    if Link.PGBOUNCER in links and not shutil.which("pgbouncer", path=_WITH_SBIN):
        return "pgbouncer"
    if Link.POOL in links and not find_spec("psycopg_pool"):
        return "psycopg-pool, from the dependency group `host`"
    return None


def play_all(every_series, jobs):
    """Returns a tally for each set-up."""
    tallies = {series.setup.name: Tally() for series in every_series}
    longest_first = sorted(every_series, key=lambda series: -series.length)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["campaign.play"])
    with ProcessPoolExecutor(jobs, context, max_tasks_per_child=1) as pool:
        for series, tally in zip(longest_first, pool.map(play, longest_first), strict=True):
            tallies[series.setup.name].add(tally)
    return tallies


def main():
    arguments = parse_arguments()
    plan = Plan(
        seed=arguments.seed,
        databases=tuple(arguments.database),
        emails=arguments.emails,
        plain_django=arguments.backend == "django",
        quick=arguments.quick,
        only=tuple(arguments.only),
        verbose=arguments.verbose,
    )
    if not (every_series := schedule(plan)):
        sys.exit(f"No round has any of {list(plan.only)} in its name. --list shows the names.")
    if arguments.list:
        return print(*(one.name for series in every_series for one in series.rounds), sep="\n")
    if part := missing_part(every_series):
        sys.exit(f"These rounds need {part}.")
    started = time.monotonic()
    tallies = play_all(every_series, arguments.jobs)
    seconds = time.monotonic() - started
    print(f"Backend: {arguments.backend}. Seed: {arguments.seed}. Took {seconds:.0f} s.\n")
    total = Tally()
    for tally in tallies.values():
        total.add(tally)
    # Each round allows a kill one unknown per open connection; a whole run, only one per fault.
    if not plan.only and total.unknown.total() > total.ambiguous_faults:
        total.violate(UNEXPLAINED, "there are more than ambiguous faults")
    rows = {"Django's backend": total} if plan.plain_django else tallies | {"All": total}
    print(render(total, rows))
    sys.exit(1 if total.violations else 0)


if __name__ == "__main__":
    main()
