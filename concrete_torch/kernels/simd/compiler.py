"""Compiling LLVM IR to machine code for this CPU, with a cache of object code on disk.

The cache saves each new process, and each forked worker, about a second of code generation.
"""

import ctypes
import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from concrete_torch.kernels.simd.threads import NativeFunction

_DIGEST_SIZE = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "concrete_torch").expanduser()


def _read_object_code(name: str) -> bytes | None:
    """Read a cached object file. Return None if it is missing or its checksum does not match."""
    with suppress(OSError, RuntimeError):
        content = (get_cache_directory() / name).read_bytes()
        if hashlib.sha256(content[_DIGEST_SIZE:]).digest() == content[:_DIGEST_SIZE]:
            return content[_DIGEST_SIZE:]
    return None


def _write_object_code(name: str, code: bytes) -> None:
    """Cache an object file after its checksum. If that fails, each process compiles it again."""
    with suppress(OSError, RuntimeError):
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        (get_cache_directory() / name).write_bytes(hashlib.sha256(code).digest() + code)


class Compiler:
    """One LLVM execution engine, which is not thread-safe."""

    def __init__(self) -> None:
        # Imported here, so that a process that launches no kernel does not load LLVM.
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self._llvm, self._machine = llvm, target.create_target_machine(*processor, jit=True)
        self._target_key = repr((llvm.llvm_version_info, self._machine.triple, processor))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)
        self._engine.finalize_object()
        self._engine.set_object_cache(
            lambda module, code: _write_object_code(module.name, code),
            lambda module: _read_object_code(module.name),
        )

    def compile_function(self, source: str) -> NativeFunction:
        """Compile the LLVM module `source`, and return its function `void kernel(ptr)`."""
        llvm, digest = self._llvm, hashlib.sha256((self._target_key + source).encode())
        module = llvm.parse_assembly(source)
        module.name = module.get_function("kernel").name = f"kernel_{digest.hexdigest()[:32]}"
        if not (address := self._engine.get_function_address(module.name)):
            module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
            module.verify()
            # The IR is already vectorised and unrolled, so it needs none of the other passes.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            options = llvm.create_pipeline_tuning_options()
            passes.run(module, llvm.create_pass_builder(self._machine, options))
            self._engine.add_module(module)
            self._engine.finalize_object()
            address = self._engine.get_function_address(module.name)
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)


@cache
def get_compiler() -> Compiler:
    return Compiler()
