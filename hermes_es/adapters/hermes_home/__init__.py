"""Reading the home of a Hermes Agent, which may be running. Nothing here writes to it, or takes a lock in it."""
