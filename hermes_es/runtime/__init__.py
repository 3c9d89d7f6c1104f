"""The scheduler, the gateway, the outbox and the sweep. They read views, issue commands, and act through ports."""
