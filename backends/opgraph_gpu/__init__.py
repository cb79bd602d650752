"""What the MUSA and CUDA backends share: their kernels, and all that the compiler asks of them."""

from opgraph_gpu.backend import GpuBackend, gpu_settings

__all__ = ["GpuBackend", "gpu_settings"]
