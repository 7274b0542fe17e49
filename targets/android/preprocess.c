#include "preprocess.h"

enum { MOST_TIMES_THE_SIZE = 4, WEIGHT_ONE = 2048 };

/* The two source rows or columns of one in the result, and their weights. */
typedef struct {
    int first, second, near, far;
} Tap;

static int clamp(int value, int most) { return value < 0 ? 0 : value > most ? most : value; }

static int rounded_to_even(float value) { return (int)((double)value + 0x1p52 - 0x1p52); }

static Tap tap_of(int index, int from, int to, int is_column) {
    float place = (float)((index + 0.5) * (1 / ((double)to / from)) - 0.5);
    int whole = (int)place - (place < 0);
    Tap tap = {clamp(whole, from - 1), clamp(whole + 1, from - 1), 0, 0};
    float part = is_column && tap.first == tap.second ? 0 : place - whole;
    tap.near = rounded_to_even((1 - part) * WEIGHT_ONE);
    tap.far = rounded_to_even(part * WEIGHT_ONE);
    return tap;
}

static void blend_across(const uint8_t *row, const Tap *columns, int width, short *restrict blended) {
    for (int x = 0; x < width; x++) {
        Tap tap = columns[x];
        const uint8_t *first = row + 3 * tap.first, *second = row + 3 * tap.second;
        for (int colour = 0; colour < 3; colour++)
            blended[3 * x + colour] = (short)((tap.near * first[colour] + tap.far * second[colour]) >> 4);
    }
}

/* OpenCV's bilinear filter, with its 11-bit weights and its rounding. */
static Picture resize(Picture from, int width, int height, Tap *columns, uint8_t *restrict to) {
    short *upper = (short *)(columns + width), *lower = upper + 3 * width;
    for (int x = 0; x < width; x++) columns[x] = tap_of(x, from.width, width, 1);
    for (int y = 0, in_lower = -1; y < height; y++) {
        Tap row = tap_of(y, from.height, height, 0);
        if (row.first == in_lower) {
            short *swapped = upper;
            upper = lower;
            lower = swapped;
        } else {
            blend_across(from.rgb + row.first * from.stride, columns, width, upper);
        }
        blend_across(from.rgb + row.second * from.stride, columns, width, lower);
        in_lower = row.second;
        short near = (short)row.near, far = (short)row.far;
        for (int at = 0; at < 3 * width; at++)
            to[y * 3 * width + at] = (uint8_t)(((near * upper[at] >> 16) + (far * lower[at] >> 16) + 2) >> 2);
    }
    return (Picture){to, width, height, 3 * (size_t)width};
}

/* What `resize` gives for half the width, and half or all of the height, only sooner. */
static Picture halve(Picture from, int height, uint8_t *restrict to) {
    int width = from.width / 2, rows = from.height / height;
    for (int y = 0; y < height; y++) {
        const uint8_t *upper = from.rgb + rows * y * from.stride, *lower = upper + (rows - 1) * from.stride;
        for (int x = 0; x < width; x++)
            for (int colour = 0; colour < 3; colour++) {
                int at = 6 * x + colour;
                to[3 * (y * width + x) + colour] = (uint8_t)((upper[at] + upper[at + 3] + lower[at] + lower[at + 3] + 2) >> 2);
            }
    }
    return (Picture){to, width, height, 3 * (size_t)width};
}

static size_t row_bytes(int size) { return MOST_TIMES_THE_SIZE * size * (sizeof(Tap) + 2 * 3 * sizeof(short)); }

size_t scratch_bytes(int size) { return row_bytes(size) + 3 * (size_t)size * size * (16 + 4); }

void preprocess(Picture picture, int size, double crop, void *scratch, uint8_t *pixels) {
    if (crop > 0) {
        int side = (int)((picture.width < picture.height ? picture.width : picture.height) * crop + 0.5);
        side = side < 1 ? 1 : side;
        picture.rgb += (picture.height - side) / 2 * picture.stride + (picture.width - side) / 2 * 3;
        picture.width = picture.height = side;
    }
    int width = size, longest = picture.width > picture.height ? picture.width : picture.height;
    while (2 * width < longest && width < MOST_TIMES_THE_SIZE * size) width *= 2;
    int height = width;
    if (width == MOST_TIMES_THE_SIZE * size && picture.height >= 2 * width) {
        int step = picture.height / width;
        picture.stride *= step;
        picture.height = (picture.height + step - 1) / step;
        height /= 2;
    }
    uint8_t *unused = (uint8_t *)scratch + row_bytes(size);
    picture = resize(picture, width, height, scratch, width == size ? pixels : unused);
    while (picture.width > size) {
        unused += picture.stride * picture.height;
        picture = halve(picture, picture.height > size ? picture.height / 2 : size, picture.width == 2 * size ? pixels : unused);
    }
}
