"""Statistics on plain arrays, in float64, that the areas share."""
