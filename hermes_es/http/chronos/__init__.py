"""Chronos over HTTP: `agent` takes fires, and `timer` makes them. Only a home that uses Chronos loads these."""
