// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// How a test reads the model's counts and makes it fail: by words of the PCI configuration space,
// which root in the guest finds in /sys/class/infiniband/mlx5_0/device/config.
#ifndef PINDOWN_MLX5_CONTROLS_H
#define PINDOWN_MLX5_CONTROLS_H

#define MODEL_CONTROLS_OFFSET 0xc0
#define MODEL_MAGIC_VALUE 0x6c646f6dU

enum model_control {
    MODEL_MAGIC, // tells the model from an adapter

    // Counts.
    MODEL_COMMANDS,
    MODEL_UMRS,
    MODEL_WORK_REQUESTS, // other than UMRs
    MODEL_LIVE_KEYS,     // those that reach memory just now

    // Faults. Zero turns each off.
    MODEL_FAILING_COMMAND, // the opcode of the commands that are refused
    MODEL_FAILING_BINDS,   // how many of the next UMRs are, but for the kernel's, at which it warns
    MODEL_NO_LOCAL_WINDOWS, // a memory window's key works for peers only
    MODEL_CRASHED,          // the firmware is dead until the driver resets it

    MODEL_NR_CONTROLS
};

#endif
