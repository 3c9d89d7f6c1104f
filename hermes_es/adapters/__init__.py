"""The real ports: the clock, processes, agents, chat platforms and files."""
