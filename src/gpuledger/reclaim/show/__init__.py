"""What `reclaim` found and did."""
