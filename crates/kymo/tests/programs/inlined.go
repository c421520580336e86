// The hot line is in a function that is inlined.
package main

func inner(value uint64) uint64 {
	return (value ^ value<<13) % 1000000007 // hot
}

//go:noinline
func outer(value uint64) uint64 {
	for i := 0; i < 30000000; i++ {
		value = inner(value)
	}
	return value
}

func main() {
	println(outer(1))
}
