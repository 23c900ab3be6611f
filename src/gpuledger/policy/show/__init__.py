"""What the policy commands print."""
