"""How kernels run: bands, threads, memory, recording and schedules. No arithmetic of layers."""
