/* One model on a phone, for as long as the host keeps talking.

     runner turn LOCK_FILE
     runner PROVIDER LIBRARIES GRAPH SIZE CROP CLASSES THREADS [KEY VALUE]...

   A request is a line on standard input. A reply is a message as in runtime/protocol.py.

     classify FILE                the logits of preprocessed pixels, as floats
     hold FILE WIDTH HEIGHT       keep an RGB frame to time with, and give it back preprocessed
     release                      forget those frames
     time SECONDS LEAST FPS       for each frame, the milliseconds of preprocessing and inference, as doubles
     yardstick SECONDS LEAST      the same for fixed work
     memory                       the peak, in kB
*/
#include "model.h"
#include "preprocess.h"

enum { HOST_SILENCE_SECONDS = 20, LONGEST_JOB_SECONDS = 600, MOST_HELD = 16, YARDSTICK_SIDE = 256, SEEK_END = 2 };

static FILE *replies;
static int size, classes, held_count;
static double crop;
static uint8_t *pixels;
static float *logits;
static void *scratch;
static Picture held[MOST_HELD];

static void reply(const void *payload, size_t bytes) {
    fprintf(replies, "@edgebean {\"result\": null, \"bytes\": %zu}\n", bytes);
    fwrite(payload, 1, bytes, replies);
    fflush(replies);
}

static void reply_number(long number) {
    fprintf(replies, "@edgebean {\"result\": %ld, \"bytes\": 0}\n", number);
    fflush(replies);
}

void fail(const char *message) {
    fprintf(replies, "@edgebean {\"bytes\": 0, \"error\": \"");
    for (; *message; message++) fprintf(replies, "\\u%04x", (uint8_t)*message);
    fprintf(replies, "\"}\n");
    fflush(replies);
    _exit(1);
}

static void *allocate(void *old, size_t bytes) {
    void *memory = realloc(old, bytes);
    if (!memory) fail("It ran out of memory. Close other apps, or choose a smaller model.");
    return memory;
}

/* Unless `*bytes` is 0, the file must have that size. */
static uint8_t *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    size_t found = file && !fseek(file, 0, SEEK_END) ? (size_t)ftell(file) : 0;
    uint8_t *content = allocate(NULL, found + 1);
    if (!found || (*bytes && found != *bytes) || fseek(file, 0, 0) || fread(content, 1, found, file) != found)
        fail("A file that was just copied there is missing or cut short. Check its storage.");
    fclose(file);
    *bytes = found;
    return content;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.seconds + time.nanoseconds / 1e9;
}

static void wait_for_the_camera(double fps) {
    double moment = now(), gap = ((int64_t)(moment * fps) + 1) / fps - moment;
    nanosleep(&(struct timespec){(long)gap, (long)((gap - (long)gap) * 1e9)}, NULL);
}

static volatile int label;

static void prepare_frame(size_t number) { preprocess(held[number % held_count], size, crop, scratch, pixels); }

static void infer(void) {
    run_model();
    int best = 0;
    for (int each = 1; each < classes; each++) best = logits[each] > logits[best] ? each : best;
    label = best;
}

static void prepare_nothing(size_t number) { (void)number; }

static void do_fixed_work(void) {
    static uint8_t picture[3 * YARDSTICK_SIDE * YARDSTICK_SIDE], result[3 * 100 * 100];
    static void *room;
    if (!room) room = allocate(NULL, scratch_bytes(100));
    preprocess((Picture){picture, YARDSTICK_SIDE, YARDSTICK_SIDE, 3 * YARDSTICK_SIDE}, 100, 0, room, result);
}

static void time_frames(void (*prepare)(size_t), void (*work)(void), double seconds, size_t least, double fps) {
    double (*spans)[2] = NULL, deadline, end;
    size_t count = 0, room = 0;
    /* Whatever ran before has pushed this model out of the caches. */
    prepare(0);
    work();
    deadline = now() + seconds;
    do {
        if (count == room) spans = allocate(spans, (room = 2 * room + 256) * sizeof *spans);
        if (fps > 0) wait_for_the_camera(fps);
        double start = now();
        prepare(count + 1);
        double middle = now();
        work();
        end = now();
        spans[count][0] = 1000 * (middle - start);
        spans[count++][1] = 1000 * (end - middle);
    } while (end < deadline || count < least);
    reply(spans, count * sizeof *spans);
    free(spans);
}

static long peak_memory(void) {
    char line[256];
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) fail("It does not let a process read its own memory use.");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak);
    fclose(status);
    return peak;
}

static void serve(const char *request) {
    char path[512];
    int width, height;
    size_t least, bytes = 3 * (size_t)size * size;
    double seconds, fps;
    if (sscanf(request, "classify %511s", path) == 1) {
        uint8_t *content = read_file(path, &bytes);
        memcpy(pixels, content, bytes);
        free(content);
        run_model();
        reply(logits, classes * sizeof *logits);
    } else if (sscanf(request, "hold %511s %d %d", path, &width, &height) == 3 && held_count < MOST_HELD) {
        size_t frame_bytes = 3 * (size_t)width * height;
        held[held_count++] = (Picture){read_file(path, &frame_bytes), width, height, 3 * (size_t)width};
        prepare_frame(held_count - 1);
        reply(pixels, bytes);
    } else if (!strcmp(request, "release\n")) {
        while (held_count) free((void *)held[--held_count].rgb);
        reply_number(0);
    } else if (sscanf(request, "time %lf %zu %lf", &seconds, &least, &fps) == 3 && held_count) {
        time_frames(prepare_frame, infer, seconds, least, fps);
    } else if (sscanf(request, "yardstick %lf %zu", &seconds, &least) == 2) {
        time_frames(prepare_nothing, do_fixed_work, seconds, least, 0);
    } else if (!strcmp(request, "memory\n")) {
        reply_number(peak_memory());
    } else {
        fail("The runner got a request that it does not know.");
    }
}

static void load(int count, char **arguments) {
    size_t bytes = 0;
    size = atoi(arguments[4]);
    sscanf(arguments[5], "%lf", &crop);
    classes = atoi(arguments[6]);
    pixels = memset(allocate(NULL, 3 * (size_t)size * size), 0, 3 * (size_t)size * size);
    logits = allocate(NULL, classes * sizeof *logits);
    scratch = allocate(NULL, scratch_bytes(size));
    double start = now();
    uint8_t *graph = read_file(arguments[3], &bytes);
    const char *version = load_model(arguments[2], arguments[1], atoi(arguments[7]), graph, bytes, arguments + 8, count - 8);
    free(graph);
    bind_model(pixels, size, logits, classes);
    run_model();
    fprintf(replies, "@edgebean {\"result\": {\"version\": \"%s\", \"load_ms\": %f}, \"bytes\": 0}\n", version, 1000 * (now() - start));
    fflush(replies);
}

int main(int count, char **arguments) {
    char request[1024];
    FILE *requests = fdopen(0, "r"), *lock = NULL;
    replies = fdopen(dup(1), "w");
    /* Drivers print to standard output, in the middle of a reply if they can. */
    dup2(2, 1);
    alarm(LONGEST_JOB_SECONDS);
    if (count == 3 && !strcmp(arguments[1], "turn")) {
        if (!(lock = fopen(arguments[2], "a"))) fail("It cannot write its lock file. Free some space there.");
        reply_number(0);
    } else if (count >= 8) {
        load(count, arguments);
    } else {
        fail("The runner got the wrong arguments.");
    }
    /* The alarm's default action ends the process, so a pulled cable leaves nothing running. */
    while (alarm(HOST_SILENCE_SECONDS), fgets(request, sizeof request, requests)) {
        if (request[0] == '@') continue; /* The host's heartbeat. */
        alarm(LONGEST_JOB_SECONDS);
        if (lock) reply_number(!flock(fileno(lock), LOCK_EX | LOCK_NB));
        else serve(request);
    }
    /* Not `return`: the destructors of vendors' libraries can hang. */
    _exit(0);
}
