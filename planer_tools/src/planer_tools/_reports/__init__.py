"""Ways to look at a graph of layers: a summary, a profile, a networkx graph and a drawing."""
