"""What the versions of the logistic fit share."""

RIDGE = 1e-9
"""Added to the information, so that a site that lacks some samples still has a solution."""
LONGEST_STEP = 2.0
"""In logits."""
CONVERGED = 1e-12
"""The gain in twice the log likelihood that a further step must promise."""
MOST_STEPS = 60
