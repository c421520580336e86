// launcher COMMAND...: becomes the command. Tests link it statically, so that it has no agent.
#include <unistd.h>

int main(int argc, char **argv) { return execvp(argv[1], argv + 1); }
