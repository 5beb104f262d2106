"""The `Net` that users call, which brings together all the other folders."""

from planer_core._net.net import Net as Net  # where the pickles of release 0.1.0 look for it
