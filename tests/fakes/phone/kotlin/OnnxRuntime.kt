// The signatures of ONNX Runtime's Java API that LeafClassifier calls, so that it is at least compiled.
package ai.onnxruntime

enum class OnnxJavaType { UINT8 }

class OrtEpDevice(val epName: String)

abstract class OnnxTensor(val value: Any) : AutoCloseable {
    companion object {
        fun createTensor(env: OrtEnvironment, data: java.nio.ByteBuffer, shape: LongArray, type: OnnxJavaType): OnnxTensor = TODO()
    }
}

abstract class OrtEnvironment(val epDevices: List<OrtEpDevice>) {
    abstract fun setTelemetry(on: Boolean)
    abstract fun registerExecutionProviderLibrary(name: String, path: String)
    abstract fun createSession(model: ByteArray, options: OrtSession.SessionOptions): OrtSession

    companion object {
        fun getEnvironment(): OrtEnvironment = TODO()
    }
}

abstract class OrtSession : AutoCloseable {
    abstract fun run(inputs: Map<String, OnnxTensor>): Result

    abstract class Result : AutoCloseable {
        abstract operator fun get(index: Int): OnnxTensor
    }

    class SessionOptions : AutoCloseable {
        fun setIntraOpNumThreads(count: Int) {}
        fun addConfigEntry(key: String, value: String) {}
        fun addNnapi(flags: java.util.EnumSet<ai.onnxruntime.providers.NNAPIFlags>) {}
        fun addExecutionProvider(devices: List<OrtEpDevice>, options: Map<String, String>) {}
        override fun close() {}
    }
}
