"""The parts of the projects that these tests deploy."""
