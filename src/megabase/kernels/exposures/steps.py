"""The schedule that every version of the kernel follows."""

EM_STEPS = 2
NEWTON_STEPS = 40
SETTLED = 1e-10
"""A fit ends with the step whose Newton decrement, twice its gain in L, is below this."""
TOWARDS_ZERO = 0.9
"""The most that one step takes from an exposure."""
LEAST_BARRIER = 0.25
"""The barrier's curvature 1/e² is replaced by its dual estimate, but by no less than this share."""
