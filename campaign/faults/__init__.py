"""Ways to break things, all from outside the product."""
