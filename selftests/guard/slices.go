// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

// An ordinary MPI loop in Go, with a fresh slice for each message. Go's runtime gives pages back by
// raw system calls, which no hook sees.
package main

/*
#include <mpi.h>
static int start(void) { int rank; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); return rank; }
static void send_bytes(void *at, int n) { MPI_Send(at, n, MPI_CHAR, 1, 0, MPI_COMM_WORLD); }
static void receive_bytes(void *at, int n) { MPI_Recv(at, n, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
*/
import "C"

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/debug"
	"unsafe"
)

func init() { runtime.LockOSThread() }

func main() {
	rank, wrong := C.start(), 0
	for round := 1; round <= 10; round++ {
		const size = 256 << 10
		if rank == 0 {
			message := bytes.Repeat([]byte{byte(round)}, size)
			C.send_bytes(unsafe.Pointer(&message[0]), size)
		} else {
			message := make([]byte, size)
			C.receive_bytes(unsafe.Pointer(&message[0]), size)
			if bytes.Count(message, []byte{byte(round)}) != size {
				wrong++
			}
		}
		// The scavenger does this by itself too, but at a time of its own.
		debug.FreeOSMemory()
	}
	if rank == 1 {
		fmt.Printf("pattern: slices wrong=%d\n", wrong)
	}
	C.MPI_Finalize()
}
