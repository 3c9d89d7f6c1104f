"""hermes-es beside its peers. `make bench` runs it; docs/speed.md has the method and the figures."""
