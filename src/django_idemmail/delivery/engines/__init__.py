"""Task engines, each named as in DELIVERY.

A module here has `enqueue(ids, delay)`, which has `handoff.run(ids)` called in about so many
seconds, or `LONGEST_DELAY` if that is less. An engine that cannot wait leaves later work
to `deliver_emails`.
"""
