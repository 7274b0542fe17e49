/* ONNX Runtime's C API, loaded when the runner starts. */
#include "model.h"

/* OrtApi is a table of functions that only ever grows at its end. These are places in it. */
enum {
    API_VERSION = 22,
    GetErrorMessage = 2,
    CreateEnv = 3,
    DisableTelemetryEvents = 6,
    CreateSessionFromArray = 8,
    Run = 9,
    CreateSessionOptions = 10,
    SetIntraOpNumThreads = 24,
    CreateTensorWithDataAsOrtValue = 49,
    CreateCpuMemoryInfo = 69,
    AddSessionConfigEntry = 130,
    RegisterExecutionProviderLibrary = 301,
    GetEpDevices = 303,
    SessionOptionsAppendExecutionProvider_V2 = 304,
    EpDevice_EpName = 312,
};
enum { LOG_ERRORS = 3, FLOAT = 1, UINT8 = 2, MOST_OPTIONS = 16, MOST_DEVICES = 8, LONGEST_PATH = 1024 };

typedef void *Handle;
typedef const char *Text;
typedef struct {
    void *const *(*api)(unsigned version);
    Text (*version)(void);
} ApiBase;

static void *const *api;
static Handle environment, session, input, output;
static const Text INPUT_NAME = "pixels", OUTPUT_NAME = "logits", QNN = "QNNExecutionProvider";

#define ORT(function, ...) ((Handle (*)(__VA_ARGS__))api[function])

static void require(Handle status) {
    if (status) fail(ORT(GetErrorMessage, Handle)(status));
}

static void configure(Handle settings, Text key, Text value) {
    require(ORT(AddSessionConfigEntry, Handle, Text, Text)(settings, key, value));
}

static void use_nnapi(Handle library, Handle settings, Text flags) {
    Handle (*append)(Handle, unsigned) = dlsym(library, "OrtSessionOptionsAppendExecutionProvider_Nnapi");
    if (!append) fail("This build of ONNX Runtime has no NNAPI provider.");
    require(append(settings, (unsigned)atoi(flags)));
}

static void use_qnn(Text libraries, Handle settings, char **options, int option_count) {
    char path[LONGEST_PATH];
    snprintf(path, sizeof path, "%s/libonnxruntime_providers_qnn.so", libraries);
    require(ORT(RegisterExecutionProviderLibrary, Handle, Text, Text)(environment, QNN, path));
    Handle *devices, npus[MOST_DEVICES];
    size_t count, found = 0;
    require(ORT(GetEpDevices, Handle, Handle **, size_t *)(environment, &devices, &count));
    for (size_t each = 0; each < count && found < MOST_DEVICES; each++)
        if (!strcmp(ORT(EpDevice_EpName, Handle)(devices[each]), QNN)) npus[found++] = devices[each];
    if (!found) fail("The QNN provider finds no NPU.");
    Text keys[MOST_OPTIONS], values[MOST_OPTIONS];
    size_t pairs = 0;
    for (; 2 * pairs + 1 < (size_t)option_count && pairs < MOST_OPTIONS; pairs++) {
        keys[pairs] = options[2 * pairs];
        values[pairs] = options[2 * pairs + 1];
    }
    require(ORT(SessionOptionsAppendExecutionProvider_V2, Handle, Handle, Handle *, size_t, Text *, Text *, size_t)(
        settings, environment, npus, found, keys, values, pairs));
}

Text load_model(Text libraries, Text provider, int threads, const void *graph, size_t bytes, char **options,
                int option_count) {
    char path[LONGEST_PATH];
    snprintf(path, sizeof path, "%s/libonnxruntime.so", libraries);
    Handle library = dlopen(path, RTLD_NOW), settings;
    const ApiBase *(*get_base)(void) = library ? dlsym(library, "OrtGetApiBase") : NULL;
    if (!get_base) fail(dlerror());
    if (!(api = get_base()->api(API_VERSION))) fail("This ONNX Runtime is older than 1.22. Give a newer one.");
    require(ORT(CreateEnv, int, Text, Handle *)(LOG_ERRORS, "edgebean", &environment));
    require(ORT(DisableTelemetryEvents, Handle)(environment));
    require(ORT(CreateSessionOptions, Handle *)(&settings));
    require(ORT(SetIntraOpNumThreads, Handle, int)(settings, threads));
    /* A graph may name weights in other files. Looking for them in no folder refuses that. */
    configure(settings, "session.model_external_initializers_file_folder_path", "/dev/null");
    /* The proof of the provider: with this, a session exists only if the CPU got no operator at all. */
    if (strcmp(provider, "cpu")) configure(settings, "session.disable_cpu_ep_fallback", "1");
    if (!strcmp(provider, "nnapi")) use_nnapi(library, settings, options[1]);
    if (!strcmp(provider, "qnn")) use_qnn(libraries, settings, options, option_count);
    require(ORT(CreateSessionFromArray, Handle, const void *, size_t, Handle, Handle *)(
        environment, graph, bytes, settings, &session));
    return get_base()->version();
}

static Handle tensor(void *data, size_t bytes, const int64_t *shape, size_t rank, int type) {
    Handle memory, value;
    require(ORT(CreateCpuMemoryInfo, int, int, Handle *)(0, 0, &memory));
    require(ORT(CreateTensorWithDataAsOrtValue, Handle, void *, size_t, const int64_t *, size_t, int, Handle *)(
        memory, data, bytes, shape, rank, type, &value));
    return value;
}

void bind_model(uint8_t *pixels, int size, float *logits, int classes) {
    input = tensor(pixels, 3 * (size_t)size * size, (int64_t[]){1, size, size, 3}, 4, UINT8);
    output = tensor(logits, classes * sizeof(float), (int64_t[]){1, classes}, 2, FLOAT);
}

void run_model(void) {
    require(ORT(Run, Handle, Handle, const Text *, Handle *, size_t, const Text *, size_t, Handle *)(
        session, NULL, &INPUT_NAME, &input, 1, &OUTPUT_NAME, 1, &output));
}
