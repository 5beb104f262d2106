"""dpnp: OpenCL and SYCL devices."""

from planer_core._contract.arrays import Backend
from planer_core._contract.errors import BackendError
from planer_core._contract.hooks import hookimpl


@hookimpl
def planer_backend() -> Backend:
    import dpctl
    import dpnp

    if not dpctl.get_devices():
        raise BackendError(
            "'dpnp' has no usable device: install a GPU's OpenCL driver, or intel-opencl-rt for "
            "the processor, with OCL_ICD_FILENAMES set to its libintelocl.so"
        )
    return Backend(dpnp, dpnp.asarray, dpnp.asnumpy)
