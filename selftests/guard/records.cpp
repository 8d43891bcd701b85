// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: guard-records JOB. Prints what the module has kept of that job's guards.
#include <fcntl.h>
#include <linux/pindown.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <string_view>

int main(int argc, char **argv) {
    const int fd = open("/dev/pindown", O_RDWR | O_CLOEXEC);
    unsigned long long guarded = 0, unguarded = 0, stale_keys = 0;
    for (uint32_t id = 0; argc == 2;) {
        pindown_ioc_query query{};
        query.size = sizeof query;
        query.flags = PINDOWN_QUERY_NEXT | PINDOWN_QUERY_GUARDS;
        query.id = id;
        if (ioctl(fd, PINDOWN_IOC_QUERY, &query) != 0)
            break;
        id = query.id;
        if (std::string_view(argv[1]) != query.job)
            continue;
        (query.guard <= PINDOWN_GUARD_CACHE_OFF ? guarded : unguarded)++;
        stale_keys += query.stale_keys;
    }
    const int error = errno;
    std::printf("records: guarded=%llu unguarded=%llu stale_keys=%llu\n", guarded, unguarded,
                stale_keys);
    return error == ESRCH || error == ENOENT ? 0 : 1;
}
