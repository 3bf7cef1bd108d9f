import sys
from collections.abc import Callable
from functools import partial
from typing import Any


def current_job() -> Callable[[], str] | None:
    rq = sys.modules.get("rq")
    job = rq.get_current_job() if rq and hasattr(rq, "get_current_job") else None
    return partial(_identify, job) if job else None


def _identify(job: Any) -> str:
    """A job's id alone will not do: callers reuse ids, and one job may be run again on purpose."""
    created = job.created_at.timestamp()
    if (repeats_left := getattr(job, "repeats_left", None)) is not None:
        run = repeats_left
    elif job.meta.get("interval") or job.meta.get("cron_string"):  # rq-scheduler's.
        run = job.enqueued_at.timestamp()
    else:  # What follows a success is no retry. Results may be left from an earlier use of the id.
        since = int(created * 1000) / 1000  # Their times are in milliseconds.
        successes = (one for one in job.results() if one.type is one.Type.SUCCESSFUL)
        run = next((one.id for one in successes if one.created_at.timestamp() >= since), "")
    return f"rq:{job.id}:{created}:{run}"
