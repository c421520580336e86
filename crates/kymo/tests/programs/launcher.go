// launcher COMMAND...: becomes the command. Go starts it without libc.
package main

import (
	"os"
	"syscall"
)

func main() {
	panic(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
}
