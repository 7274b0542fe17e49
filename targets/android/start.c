/* What the NDK's crtbegin_dynamic.o does for a program with no constructors: hand the stack to Android's libc. */
#include "system.h"

int main(int, char **);

__attribute__((used)) static void start_with(void *stack) {
    static const void *const no_constructors[8];
    __libc_init(stack, NULL, main, no_constructors);
}

__asm__(".text\n"
        ".globl _start\n"
        "_start:\n"
        "  mov x29, #0\n"
        "  mov x30, #0\n"
        "  mov x0, sp\n"
        "  b start_with\n");
