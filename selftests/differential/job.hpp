// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// One run of a program, in memory that the test shares with the processes that run it.
#pragma once

#include "differential/program.hpp"

#include <semaphore.h>

#include <atomic>

namespace pindown::test {

// What a run needed, or what it may have.
struct Resources {
    struct OfProcess {
        size_t memlock, descriptors, address_space;
    };
    std::array<OfProcess, max_processes> of;
    size_t memory, objects; // of the cgroup
    size_t children;        // that lived at the same time
};

struct Job {
    std::array<Step, max_steps> steps;
    size_t nr_steps;
    char cgroup[64]; // with those below it named 0, 1 and so on
    bool measuring;  // if so the run fills resources in, and else they are its limits
    Resources resources;

    std::array<sem_t, max_processes> turn; // the processes take their steps in order
    std::atomic<size_t> registrations, from_cache;
    char failure[256];
};

// Where the test leaves the plug-in, so that any user can load it.
constexpr auto plugin_path = "/dev/shm/pindown-plugin.so";

// Runs it in processes of their own, as a user. An empty failure means that all went well.
void run(Job &job);

} // namespace pindown::test
