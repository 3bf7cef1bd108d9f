"""An application's Celery task sends, and Celery delivers, in a real worker with a real broker."""

import os
import threading
import time
from importlib import import_module

import celery

from campaign import setups
from campaign.doors.backend import Direct
from campaign.plan import Keyed

_WARM = (
    "celery.apps.worker",
    "celery.concurrency.solo",
    "celery.worker.components",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "django_idemmail.delivery.engines.celery",
    "kombu.transport.redis",
)


class Celery(Direct):
    name = setups.CELERY
    delivery = "celery"
    keys = (Keyed.TASK, Keyed.EXPLICIT)

    def __init__(self, broker):
        self.broker = broker
        for module in _WARM:
            import_module(module)

    def perform(self, calls, journal):
        """A call that comes again has the same task id, as after a redelivery."""
        app = celery.Celery(broker=self.broker, fixups=[])
        app.conf.update(
            # What a dead worker leaves in its queue is lost, for deliver_emails to find.
            task_default_queue=f"worker-{os.getpid()}",
            task_ignore_result=True,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_prefetch_multiplier=0,
            worker_redirect_stdouts=False,
        )
        app.set_default()

        @app.task
        def send(position):
            self.attempt(calls[position], journal)

        @app.task
        def stop(behind_deliveries=False):
            if behind_deliveries:
                os._exit(0)
            stop.delay(behind_deliveries=True)

        def keep_asking_to_stop():  # A flush of Redis may swallow the request.
            while True:
                stop.delay()
                time.sleep(1)

        for position, call in enumerate(calls):
            send.apply_async([position], task_id=call.name)
        threading.Thread(target=keep_asking_to_stop, daemon=True).start()
        alone = dict.fromkeys(("without_gossip", "without_mingle", "without_heartbeat"), True)
        app.WorkController(pool_cls="solo", hostname="campaign", **alone).start()
