"""The libraries and options that run a model on a phone. `check` and the app's Kotlin take them both from here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    """An Android archive in Maven Central."""

    coordinates: str
    sha256: str
    for_qnn: bool = False


# The three releases that Qualcomm documents together. The `qnn` extra pins the same provider for the host.
PINNED = (
    Library(
        "com.microsoft.onnxruntime:onnxruntime-android:1.27.0",
        "077dec5e2d821234c7dc0aba584bec8f999854b546c754cab93a90741c56fbeb",
    ),
    Library(
        "com.qualcomm.qti:onnxruntime-android-qnn:2.6.0",
        "169add91932e27196e0ab704f53fe8cd517af3ecee0d4a73fbf14513ab4551a6",
        for_qnn=True,
    ),
    Library(
        "com.qualcomm.qti:qnn-runtime:2.50.0",
        "b507656e4031d8aa6a7ab0fecf725b941096737ad7440ad7ea288f7c9cc9d743",
        for_qnn=True,
    ),
)

# CPU_DISABLED: without it, NNAPI itself falls to Android's slow reference code and says nothing.
NNAPI_FLAGS = 4
QNN_OPTIONS = {
    # Otherwise the first and the last quantizer go to the CPU.
    "offload_graph_io_quantization": "0",
    "htp_performance_mode": "sustained_high_performance",
}
