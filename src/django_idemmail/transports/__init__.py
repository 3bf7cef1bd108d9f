"""Ways to hand one email to a service and learn what became of it. Transports know no models."""
