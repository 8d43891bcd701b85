// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The one descriptor through which a process works on all its caches.
#pragma once

namespace pindown {

// A descriptor of the caller's own, or -1 with errno and the cause set.
int open_device(int more_flags = 0);

// These give 0 or the errno. The descriptor is opened on first use, and again if the program has
// closed it or put another file in its place.
int process_ioctl(unsigned long request, void *argument);
int device_ioctl(int fd, unsigned long request, void *argument);

// The same for an ioctl that needs no cache. A process that has none is left with no descriptor.
int node_ioctl(unsigned long request, void *argument);

// Once no cache is left. It closes no file of the program's.
void close_process_descriptor();

} // namespace pindown
