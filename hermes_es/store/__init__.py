"""The log and its views on a database: transactions, group commit, the hash chain and erasable text."""
