"""Ways to look at a net. `Net` imports each on first use, and none knows a concrete layer."""
