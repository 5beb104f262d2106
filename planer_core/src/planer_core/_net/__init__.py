"""The `Net` that users call, which brings together all the other folders."""
