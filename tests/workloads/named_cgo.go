// Built beside named.go, it gives the program C code, and so the system's linker.
package main

// static int answer(void) { return 42; }
import "C"

var _ = C.answer()
