// For the guests: a goroutine that computes, allocates on the system stack, and reads the clock.
package main

import "time"

var kept []byte

//go:noinline
func leaf(sum uint64) uint64 {
	for round := uint64(0); round < 100000; round++ {
		sum = sum*31 + round
	}
	return sum
}

//go:noinline
func middle(done chan<- uint64) {
	var sum uint64
	for round := 0; round < 5000; round++ {
		sum = leaf(sum)
		kept = make([]byte, 40<<10)
		for reading := 0; reading < 50; reading++ {
			sum += uint64(time.Now().UnixNano())
		}
	}
	done <- sum
}

//go:noinline
func worker(done chan<- uint64) {
	middle(done)
}

func main() {
	done := make(chan uint64)
	go worker(done)
	<-done
}
