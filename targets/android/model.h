#pragma once
#include "system.h"

/* Each of these ends the program through `fail` if ONNX Runtime does. */

/* `options` are the provider's own, as key, value, key, value. Returns the version of ONNX Runtime. */
const char *load_model(const char *libraries, const char *provider, int threads, const void *graph, size_t bytes,
                       char **options, int option_count);
void bind_model(uint8_t *pixels, int size, float *logits, int classes);
void run_model(void);

void fail(const char *message) __attribute__((noreturn));
