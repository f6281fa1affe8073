// Busy in a goroutine, on the runtime's system stack, or in C. Usage: go_stacks CASE
package main

/*
__attribute__((noipa)) void c_leaf(void) {
	for (long spin = 1000000; spin; spin--) __asm__ volatile("" : "+r"(spin));
}
__attribute__((noipa)) void c_outer(void) {
	c_leaf();
	__asm__ volatile("");
}
*/
import "C"

import (
	"os"
	"syscall"
	"time"
)

var sink int
var garbage [64][]*int

//go:noinline
func leaf() {
	for i := 0; i < 1000000; i++ {
		sink += i
	}
}

//go:noinline
func middle() {
	leaf()
	sink++
}

//go:noinline
func allocate() {
	for i := 0; i < 1000; i++ {
		garbage[i%len(garbage)] = make([]*int, 5000)
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func readClock() {
	for i := 0; i < 10000; i++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func callC() {
	C.c_outer()
}

//go:noinline
func repeat(work func(), done chan bool) {
	var usage syscall.Rusage
	for usage.Utime.Nano()+usage.Stime.Nano() < 5e8 {
		work()
		if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
			break
		}
	}
	done <- true
}

func main() {
	cases := map[string]func(){"goroutine": middle, "system": allocate, "clock": readClock, "cgo": callC}
	done := make(chan bool)
	go repeat(cases[os.Args[1]], done)
	<-done
}
