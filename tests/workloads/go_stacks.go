// Busy in a goroutine, on the runtime's system stack, or in C. Usage: go_stacks CASE
package main

/*
void call_back(int depth);
static __attribute__((noipa)) void c_leaf(void) {
	for (long spin = 1000000; spin; spin--) __asm__ volatile("" : "+r"(spin));
}
static __attribute__((noipa)) void c_outer(void) {
	c_leaf();
	__asm__ volatile("");
}
static __attribute__((noipa)) void c_relay(int depth) {
	call_back(depth);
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

// Calls C, which calls back, twice over. The stack grows and moves while C has frames on it.
//
//go:noinline
func relay(depth C.int) {
	if depth > 0 {
		C.c_relay(depth - 1)
	} else {
		sink += descend(100)
		middle()
		callC()
	}
}

//go:noinline
func relayTwice() {
	relay(2)
}

//export call_back
func call_back(depth C.int) {
	relay(depth)
}

//go:noinline
func descend(depth int) int {
	var locals [64]int
	locals[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + locals[depth%7]
}

//go:noinline
func climber(done chan int) {
	done <- descend(400)
}

// Each new goroutine starts with a small stack, and outgrows it several times.
//
//go:noinline
func grow() {
	done := make(chan int)
	for i := 0; i < 20; i++ {
		go climber(done)
		sink += <-done
	}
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
	cases := map[string]func(){"goroutine": middle, "system": allocate, "clock": readClock, "cgo": callC,
		"grow": grow, "callback": relayTwice}
	done := make(chan bool)
	go repeat(cases[os.Args[1]], done)
	<-done
}
