// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A program in C that knows pindown only as it is installed.
#include <infiniband/verbs.h>
#include <pindown.h>

#include <err.h>
#include <inttypes.h>
#include <stdio.h>

int main(void) {
    static char buffer[8192];
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    if (!pd)
        errx(1, "no RDMA device");

    struct pindown_cache *cache = pindown_open(pd, NULL);
    struct pindown_lease lease;
    struct pindown_stats stats;
    for (int i = 0; i < 3; i++)
        if (!cache ||
            pindown_acquire(cache, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE, &lease) ||
            pindown_release(cache, &lease) || pindown_get_stats(cache, &stats, sizeof stats))
            errx(1, "%s", pindown_last_error());
    printf("hits=%" PRIu64 " misses=%" PRIu64 "\n", stats.hits, stats.misses);
    return pindown_close(cache);
}
