"""The public layers. Each `forward` defines what its layer means, on any array library."""
