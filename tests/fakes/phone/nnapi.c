/* Linked in front of the host's ONNX Runtime: an NNAPI provider that takes no operator, as on a phone with no driver,
   or one whose driver crashes. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *OrtSessionOptionsAppendExecutionProvider_Nnapi(void *options, unsigned flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/driver-crashes", getenv("FAKE_PHONE"));
    if (flags != 4 || !access(path, F_OK)) {
        fputs("Segmentation fault\n", stderr);
        _exit(139);
    }
    return NULL;
}
