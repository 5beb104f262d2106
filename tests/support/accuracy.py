"""The project's measure of error, and its limits."""

import numpy as np

LAYER, NETWORK = 1e-4, 3e-4


def error(ours, reference):
    """max|ours - reference| / max|reference| over the finite values."""
    finite = np.isfinite(reference)
    ours, reference = ours[finite].astype(np.float64), reference[finite].astype(np.float64)
    return np.abs(ours - reference).max(initial=0) / (np.abs(reference).max(initial=0) or 1)


def assert_matches(ours, reference, limit=LAYER):
    """Same structure, shapes and dtypes; floats within the limit, and all else exact."""
    if isinstance(reference, dict):
        assert list(ours) == list(reference)
        ours, reference = list(ours.values()), list(reference.values())
    if isinstance(reference, (tuple, list)):
        assert isinstance(ours, (tuple, list))
        for mine, theirs in zip(ours, reference, strict=True):
            assert_matches(mine, theirs, limit)
        return
    if hasattr(reference, "detach"):
        reference = reference.detach().numpy()
    ours, reference = np.asarray(ours), np.asarray(reference)
    assert (ours.shape, ours.dtype) == (reference.shape, reference.dtype)
    exact = ~np.isfinite(reference) | (reference.dtype.kind != "f")
    np.testing.assert_array_equal(ours[exact], reference[exact])
    assert error(ours, reference) <= limit, f"error {error(ours, reference):.2e} > {limit}"
