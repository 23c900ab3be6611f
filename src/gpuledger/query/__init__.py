"""A user's own SQL, answered read-only over a few views of the ledger."""
