"""Settings of the agent."""

from hermes_es.settings.table import Table


class Agent(Table):
    command: tuple[str, ...] = ()
    """A program that reads the prompt on stdin and writes the reply on stdout."""
