"""NumPy's own functions behind two of its Python wrappers, which hold the GIL for too long."""

from __future__ import annotations

import numpy as np

NUMPY_2 = int(np.__version__.partition(".")[0]) >= 2
_core = getattr(np, "_core" if NUMPY_2 else "core", None)

clip = getattr(getattr(_core, "umath", None), "clip", np.clip)
einsum = getattr(getattr(_core, "multiarray", None), "c_einsum", np.einsum)
