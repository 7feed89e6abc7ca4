"""The cache of object code."""

from array import array

import pytest

from concrete_torch.kernels.simd import compiler

SOURCE = "define void @kernel(ptr %arguments) { store i64 42, ptr %arguments ret void }"


def compile_and_run():
    result = array("q", [0])
    (instance := compiler.Compiler()).compile_function(SOURCE)
    instance.compile_function(SOURCE)(result.buffer_info()[0])
    return result[0]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "concrete_torch"


def test_a_second_engine_loads_the_cached_code(cache_directory, monkeypatch):
    assert compile_and_run() == 42
    assert len(list(cache_directory.iterdir())) == 1
    writes = []
    monkeypatch.setattr(compiler, "_write_object_code", lambda name, _: writes.append(name))
    assert (compile_and_run(), writes) == (42, [])


@pytest.mark.parametrize("length", [0, 20, 300])
def test_a_truncated_file_is_replaced(cache_directory, length):
    compile_and_run()
    (path,) = cache_directory.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:length])
    assert compile_and_run() == 42
    assert path.read_bytes() == content


def test_an_unwritable_cache_is_skipped(cache_directory):
    cache_directory.touch()
    assert compile_and_run() == 42
