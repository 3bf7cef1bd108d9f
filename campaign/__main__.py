import argparse
import math
import multiprocessing
import shutil
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from campaign.plan import Plan
from campaign.report import Tally, render

DATABASES = ["postgresql", "mariadb", "sqlite"]


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m campaign",
        description="Send email while things break, and judge by what the SMTP server received.",
    )
    parser.add_argument("--seed", type=int, default=1, help="picks the faults (default: 1)")
    parser.add_argument(
        "--emails",
        type=int,
        help="logical emails in the storms, over all databases; the sweeps add their own "
        "(default: 10000, or 600 with --quick)",
    )
    parser.add_argument("--database", nargs="+", choices=DATABASES, default=DATABASES)
    parser.add_argument(
        "--backend",
        choices=["idemmail", "django"],
        default="idemmail",
        help="django is Django's own SMTP backend, which must fail",
    )
    parser.add_argument("--quick", action="store_true", help="strike at a sample of the steps")
    parser.add_argument("--only", default="", metavar="TEXT", help="rounds with this in their name")
    parser.add_argument("--verbose", action="store_true", help="print a line for each round")
    arguments = parser.parse_args()
    if arguments.emails is None:
        arguments.emails = 600 if arguments.quick else 10_000
    if arguments.emails < 1:
        parser.error("--emails must be 1 or more")
    if not shutil.which("redis-server"):
        parser.error("the campaign starts a Redis of its own, and needs redis-server on the PATH")
    return arguments


def run_on(plan: Plan) -> Tally:
    """Runs in a process of its own, since Django is set up once, for one database."""
    from campaign.site import open_site

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up after either.
    with open_site(plan) as site:
        from campaign.rounds import play_all

        return play_all(site)


def main():
    arguments = parse_arguments()
    databases = list(dict.fromkeys(arguments.database))
    plans = [
        Plan(
            seed=arguments.seed,
            database=database,
            emails=math.ceil(arguments.emails / len(databases)),
            plain_django=arguments.backend == "django",
            quick=arguments.quick,
            only=arguments.only,
            verbose=arguments.verbose,
        )
        for database in databases
    ]
    started = time.monotonic()
    with ProcessPoolExecutor(len(plans), multiprocessing.get_context("fork")) as pool:
        tallies = dict(zip(databases, pool.map(run_on, plans), strict=True))
    if not any(tally.emails for tally in tallies.values()):
        sys.exit(f"No round has {arguments.only!r} in its name.")
    seconds = time.monotonic() - started
    print(f"Backend: {arguments.backend}. Seed: {arguments.seed}. Took {seconds:.0f} s.\n")
    print(render(tallies))
    sys.exit(1 if any(tally.violations for tally in tallies.values()) else 0)


if __name__ == "__main__":
    main()
