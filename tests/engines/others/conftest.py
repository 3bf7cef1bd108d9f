import signal
import subprocess
from collections import Counter
from contextlib import suppress

import pytest
from django.conf import settings

from tests.engines.others import jobs
from tests.support.processes import output, wait_until


class Project:
    """Engines are imported only by its processes, so the tests' own stays free of them."""

    def __init__(self, processes, smtp):
        self._processes, self._smtp = processes, smtp
        self.settings, self.workers = {}, []

    def install(self, app, *, first=True, **more):
        apps = [app, *settings.INSTALLED_APPS] if first else [*settings.INSTALLED_APPS, app]
        self.settings.update(INSTALLED_APPS=apps, **more)

    def run(self, code):
        return output(self._processes.script(code, **self.settings))

    def manage(self, *arguments):
        return output(self._processes.manage(*arguments, **self.settings))

    def start(self, *arguments):
        self.workers.append(self._processes.python(*arguments, **self.settings))

    def start_script(self, code):
        self.workers.append(self._processes.script(code, **self.settings))

    def mail_after(self, **runs):
        """How often each subject arrived, once its tasks have run so many times."""
        wait_until(lambda: all(jobs.runs(name) >= count for name, count in runs.items()), 40)
        return Counter(self._smtp.subjects)


@pytest.fixture
def project(_only_task_keys, processes, smtp, configure, redis):
    configure(CONTENT_WINDOW=jobs.CONTENT_WINDOW)
    yield (project := Project(processes, smtp))
    for worker in project.workers:  # Killing it would orphan its children.
        worker.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            worker.wait(20)
