"""Reading the past: why, diff, what-if, verify and export."""
