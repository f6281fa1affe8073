// Profiles itself with Go's own runtime: a CPU profile to the first path, a heap profile to the second.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var sink uint64
var kept [][]byte

// Small enough to be inlined.
func mix(x uint64) uint64 {
	return (x ^ x>>7) * 0x9e3779b97f4a7c15
}

//go:noinline
func light() {
	for i := 0; i < 200000; i++ {
		sink = mix(sink + 1)
	}
}

//go:noinline
func heavy(depth int) {
	if depth > 0 {
		heavy(depth - 1)
	}
	for i := 0; i < 200000; i++ {
		sink = sink*3 + 1
	}
}

//go:noinline
func hoard() {
	for i := 0; i < 64; i++ {
		kept = append(kept, make([]byte, 1<<20))
	}
}

func cpuNanoseconds() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func create(path string) *os.File {
	file, err := os.Create(path)
	check(err)
	return file
}

func main() {
	check(pprof.StartCPUProfile(create(os.Args[1])))
	for cpuNanoseconds() < 800e6 {
		light()
		heavy(3)
	}
	pprof.StopCPUProfile()
	hoard()
	runtime.GC()
	check(pprof.WriteHeapProfile(create(os.Args[2])))
}
