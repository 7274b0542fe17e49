#pragma once
#include "system.h"

/* RGB bytes. `stride` is the distance between two rows. */
typedef struct {
    const uint8_t *rgb;
    int width, height;
    size_t stride;
} Picture;

size_t scratch_bytes(int size);

/* The same bytes as runtime/preprocess.py. A `crop` of 0 takes the whole picture. */
void preprocess(Picture picture, int size, double crop, void *scratch, uint8_t *pixels);
