/* The few C library functions that the runner calls, declared here so that building it needs no NDK.
   The host makes stub libraries from these lines: keep to one declaration on each. */
#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __INT64_TYPE__ int64_t;
typedef struct FILE FILE;
struct timespec { long seconds, nanoseconds; };
#define NULL ((void *)0)
enum { CLOCK_MONOTONIC = 1, LOCK_EX = 2, LOCK_NB = 4, RTLD_NOW = 2 };

extern void __libc_init(void *, void *, int (*)(int, char **), const void *);
extern unsigned alarm(unsigned);
extern int atoi(const char *);
extern int clock_gettime(int, struct timespec *);
extern int dup(int);
extern int dup2(int, int);
extern void _exit(int) __attribute__((noreturn));
extern int fclose(FILE *);
extern FILE *fdopen(int, const char *);
extern int fflush(FILE *);
extern char *fgets(char *, int, FILE *);
extern int fileno(FILE *);
extern int flock(int, int);
extern FILE *fopen(const char *, const char *);
extern int fprintf(FILE *, const char *, ...);
extern size_t fread(void *, size_t, size_t, FILE *);
extern void free(void *);
extern int fseek(FILE *, long, int);
extern long ftell(FILE *);
extern size_t fwrite(const void *, size_t, size_t, FILE *);
extern void *memcpy(void *, const void *, size_t);
extern void *memset(void *, int, size_t);
extern int nanosleep(const struct timespec *, struct timespec *);
extern void *realloc(void *, size_t);
extern int snprintf(char *, size_t, const char *, ...);
extern int sscanf(const char *, const char *, ...);
extern int strcmp(const char *, const char *);

extern char *dlerror(void);
extern void *dlopen(const char *, int);
extern void *dlsym(void *, const char *);
