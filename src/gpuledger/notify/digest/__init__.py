"""Each team's week, and the whole for the operator."""
