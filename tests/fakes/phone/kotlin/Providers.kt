package ai.onnxruntime.providers

enum class NNAPIFlags { CPU_DISABLED }
