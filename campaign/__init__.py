"""A seeded fault campaign with real processes, judged by what the receiving servers took."""
