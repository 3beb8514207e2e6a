// Spends its time in spin on two goroutines, and in the garbage collector.
package main

import "sync"

var garbage [][]byte

//go:noinline
func spin(rounds int) (sum int) {
	for i := 0; i < rounds; i++ {
		sum += i * i
	}
	return sum
}

//go:noinline
func middle() int { return spin(400000000) + 1 }

//go:noinline
func outer(done *sync.WaitGroup) {
	middle()
	done.Done()
}

func main() {
	var done sync.WaitGroup
	done.Add(2)
	go outer(&done)
	go outer(&done)
	for i := 0; i < 1000000; i++ {
		garbage = append(garbage[:len(garbage)%50000], make([]byte, 100))
	}
	done.Wait()
}
