/* Loads the library that its argument names, and checks that this starts nothing. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "entries.h"

int main(int argc, char **argv) {
    int threads = entries("/proc/self/task"), descriptors = entries("/proc/self/fd");
    if (argc != 2 || !dlopen(argv[1], RTLD_NOW)) return 2;
    if (entries("/proc/self/task") != threads || entries("/proc/self/fd") != descriptors) return 3;
    /* Prints each library that is now loaded. */
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, " r-xp ") && strstr(line, ".so")) fputs(strrchr(line, '/') + 1, stdout);
    return 0;
}
