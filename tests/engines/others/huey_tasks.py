from huey import CancelExecution
from huey.contrib import djhuey

from tests.engines.others import jobs

flaky = djhuey.db_task(retries=1)(jobs.flaky)
steady = djhuey.db_task()(jobs.steady)


@djhuey.pre_execute()
def cancel_on_request(task):
    if task.args == ("Canceled",):
        raise CancelExecution
