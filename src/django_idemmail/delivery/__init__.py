"""From an accepted email to a settled one: services, attempts, status changes and the queue."""
