"""Events, states, transition tables and rules. No I/O, clock, randomness or environment."""
