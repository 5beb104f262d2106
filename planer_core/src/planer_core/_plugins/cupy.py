"""CuPy: NVIDIA and AMD GPUs."""

from planer_core._contract.arrays import Backend
from planer_core._contract.errors import BackendError, describe
from planer_core._contract.hooks import hookimpl


@hookimpl
def planer_backend() -> Backend:
    import cupy

    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise BackendError(
            f"'cupy' has no usable device: it needs a GPU and its driver ({describe(error)})"
        ) from error
    return Backend(cupy, cupy.asarray, cupy.asnumpy)
