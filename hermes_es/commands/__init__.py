"""Commands that span machines. Each is a function of a transaction, and has no effect beyond the events it appends."""
