"""Terminal, HTML, JSON and CSV. Views draw results, and compute none."""
