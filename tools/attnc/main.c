#include "tools/attnc/command.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name, *summary;
  int (*run)(Arena *arena, int argc, char **argv);
} commands[] = {
    {"compile", "compile descriptions or a config.json to a bundle", compile_command},
    {"import", "print the descriptions of a model from its config.json", import_command},
    {"run", "run a description or bundle on tensors from a file", run_command},
    {"check", "compare the kernels with a float64 reference on random batches", check_command},
    {"inspect", "list a bundle's contents and resources", inspect_command},
    {"bench", "time a kernel on the GPU, against the floor", bench_command},
    {"tune", "search for the fastest plan on the GPU", tune_command},
    {"show", "draw a mask with its empty, partial and full tiles", show_command},
};

static void print_help(FILE *stream) {
  fputs("Usage: attnc COMMAND [ARGUMENTS]\n\n"
        "Compiles a description of attention to GPU kernels, and runs, checks and times them.\n\n"
        "Commands:\n",
        stream);
  for (int i = 0; i < COUNT_OF(commands); i++)
    fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
  fputs("\n'attnc COMMAND --help' lists a command's options.\n"
        "The exit status is 1 after an error and 2 after wrong usage.\n",
        stream);
}

static int dispatch(Arena *arena, int argc, char **argv) {
  if (argc < 2) {
    print_help(stderr);
    return EXIT_USAGE;
  }
  if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
    print_help(stdout);
    return EXIT_SUCCESS;
  }
  for (int i = 0; i < COUNT_OF(commands); i++)
    if (!strcmp(argv[1], commands[i].name))
      return commands[i].run(arena, argc - 1, argv + 1);
  return usage_error("", "unknown command '%s'", argv[1]);
}

int main(int argc, char **argv) {
  // A file size limit then fails the write, which is reported, instead of killing the process.
  signal(SIGXFSZ, SIG_IGN);
  Arena arena = {0};
  int status = dispatch(&arena, argc, argv);
  arena_free(&arena);
  if ((fflush(stdout) || ferror(stdout)) && status == EXIT_SUCCESS) {
    fprintf(stderr, "attnc: error: cannot write to standard output: %s\n", strerror(errno));
    return EXIT_FAILURE;
  }
  return status;
}
