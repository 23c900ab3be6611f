"""Views of the ledger over a period."""
