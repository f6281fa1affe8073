// main.main -> main.outer -> (inlined) main.middle -> main.(*counter).leaf, for os.Args[1] ms.
// First it prints what the runtime itself says of one return address in main.outer.
package main

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

type counter struct{ total, calls int }

var outerStart uintptr

//go:noinline
func (c *counter) leaf() {
	if c.calls++; c.calls == 1 {
		describeCaller()
	}
	for i := 0; i < 2000000; i++ {
		c.total ^= i
	}
}

func middle(c *counter) {
	c.leaf()
}

//go:noinline
func outer(c *counter, limit time.Duration) {
	for cpuTime() < limit {
		middle(c)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano())
}

//go:noinline
func describeCaller() {
	callers := make([]uintptr, 2)
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	fmt.Println(callers[0] - outerStart)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		fmt.Println(frame.Function, frame.File, frame.Line)
	}
}

func main() {
	ms, _ := strconv.Atoi(os.Args[1])
	outerStart = reflect.ValueOf(outer).Pointer()
	outer(&counter{}, time.Duration(ms)*time.Millisecond)
}
