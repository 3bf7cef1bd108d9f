"""The receiving servers, each in its own process. They are witnesses, and sources of faults."""
