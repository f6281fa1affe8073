// Calls functions known numbers of times while their stacks grow, shrink and change threads.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

//go:noinline
func deep(depth int) int {
	var pad [32]int
	pad[depth%32] = depth
	if depth == 1 {
		runtime.Gosched()
		return 1
	}
	return deep(depth-1) + pad[(depth+1)%32] + 1
}

//go:noinline
func nap() {
	time.Sleep(2 * time.Millisecond)
}

//go:noinline
func recovers() {
	defer func() { _ = recover() }()
	panics()
}

//go:noinline
func panics() {
	panic("on purpose")
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 20; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			deep(500)
			runtime.GC()
			nap()
			recovers()
		}()
	}
	group.Wait()
	fmt.Println("done")
}
