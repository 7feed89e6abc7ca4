"""CPU kernels, emitted as LLVM IR with explicit vectors and compiled in-process by llvmlite."""

__all__: list[str] = []
