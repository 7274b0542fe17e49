"""The fakes against the real thing, so that passing with them means something."""

import ctypes
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edgebean.runtime import cuda
from tests.fake_board import FAKES


def names_in(module, **environment):
    program = [sys.executable, Path(__file__).with_name("trt_names.py"), module]
    return set(json.loads(subprocess.check_output(program, env=os.environ | environment)))


@pytest.mark.parametrize(
    ("package", "version"),
    [("tensorrt-bindings", "8.6.1"), ("tensorrt-cu12-bindings", "10.3.0"), ("tensorrt-cu12-bindings", "11.4.0.106")],
)
def test_every_name_of_the_fake_is_in_the_real_bindings(tmp_path, package, version):
    if (sys.platform, sys.version_info[:2]) != ("linux", (3, 11)):
        pytest.skip("these bindings are for Python 3.11 on Linux")
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", tmp_path]
    subprocess.run([*download, f"{package}=={version}"], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    # The bindings import against libraries that hold nothing but the symbols.
    extension = next(tmp_path.glob("tensorrt_bindings/tensorrt*.so"))
    symbols = re.findall(
        r"U (create\w+|get\w+|initLib\w+|_ZN\d+nv\w+)$", subprocess.getoutput(f"nm -D {extension}"), re.M
    )
    (tmp_path / "stub.c").write_text("".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in symbols))
    for library in re.findall(r"\[(libnv.*)\]", subprocess.getoutput(f"readelf -d {extension}")):
        subprocess.run(["cc", "-shared", "-fPIC", tmp_path / "stub.c", "-o", tmp_path / library], check=True)
    (tmp_path / "tensorrt.json").write_text(json.dumps({"version": version}))

    real = names_in("tensorrt_bindings", PYTHONPATH=str(tmp_path), LD_LIBRARY_PATH=str(tmp_path))
    fake = names_in("tensorrt", PYTHONPATH=str(FAKES / "python"), FAKE_BOARD=str(tmp_path))
    assert {"Builder.build_serialized_network", "DataType.FLOAT"} <= fake
    assert fake - real == set()


def test_every_cuda_call_and_constant_is_in_the_real_runtime():
    # PyTorch's CUDA build brings both the library and its headers.
    library = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib/libcudart.so.*"), None)
    if library is None:
        pytest.skip("no CUDA runtime is installed")
    source = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))
    calls = set(re.findall(r'"(cuda[A-Z]\w+)"', source))
    assert len(calls) > 8
    assert [call for call in calls if not hasattr(ctypes.CDLL(library), call)] == []
    header = (library.parent.parent / "include/driver_types.h").read_text()
    for name, ours in {
        "cudaMemcpyHostToDevice": cuda.HOST_TO_DEVICE,
        "cudaMemcpyDeviceToHost": cuda.DEVICE_TO_HOST,
        "cudaStreamNonBlocking": cuda.STREAM_NON_BLOCKING,
        "cudaStreamCaptureModeThreadLocal": cuda.CAPTURE_THREAD_LOCAL,
        "cudaDevAttrComputeCapabilityMajor": cuda.CAPABILITY_MAJOR,
        "cudaDevAttrComputeCapabilityMinor": cuda.CAPABILITY_MINOR,
        "cudaErrorMemoryAllocation": cuda.OUT_OF_MEMORY,
    }.items():
        assert int(re.search(rf"{name}\s+(?:=\s+)?((?:0x)?\d+)", header).group(1), 0) == ours
