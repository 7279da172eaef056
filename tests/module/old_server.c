/* Loads a module as a server before Redis 7.0 would, prints its log, and succeeds if it refuses. */

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void set_attributes(void *context, const char *name, int version, int api_version) {}

static void log_line(void *context, const char *level, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
}

static int get_api(const char *name, void **function) {
    if (strcmp(name, "RedisModule_SetModuleAttribs") == 0) *function = set_attributes;
    else if (strcmp(name, "RedisModule_Log") == 0) *function = log_line;
    else return 1;
    return 0;
}

int main(int argc, char **argv) {
    void *module = dlopen(argv[1], RTLD_NOW);
    if (!module) return 2;
    int (*on_load)(void *, void *, int) = dlsym(module, "RedisModule_OnLoad");
    void *context[] = {get_api};
    return on_load(context, NULL, 0) == 0;
}
