// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The slot protocol's memory orderings, under Relacy's model of C++ atomics. The kernel's
// primitives stand as their nearest C++ orders. Weakening any one of them must be caught.
#include <linux/pindown.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <ostream>

#include <relacy/relacy.hpp>

namespace {

struct Orders {
    rl::memory_order publish = rl::mo_release; // pindown_table_publish()
    rl::memory_order hold = rl::mo_acquire;    // the load after adding a holder
    rl::memory_order release = rl::mo_release; // the subtraction of a holder
    rl::memory_order observe = rl::mo_acquire; // pindown_observe()
} orders;

// Two threads hit while the kernel kills the entry and reuses its slot, twice. There is no
// generation here, so the last entry's word can equal the first's.
struct Slot : rl::test_suite<Slot, 3> {
    rl::atomic<uint64_t> word;
    rl::atomic<int> buffer, key; // a key names its entry; entry n serves buffer n
    rl::atomic<int> unmapped;    // buffers up to this one: how a program tells its threads
    rl::var<int> registered;     // the entry whose MR exists; Relacy reports any race on it

    void before() {
        word($).store(0, rl::mo_relaxed);
        buffer($).store(1, rl::mo_relaxed);
        key($).store(1, rl::mo_relaxed);
        unmapped($).store(0, rl::mo_relaxed);
        registered($) = 1;
    }

    void thread(unsigned index) {
        if (index == 0) {
            if (replace(1))
                replace(2);
        } else {
            hit(1 + static_cast<int>(rl::rand(3)));
        }
    }

    void hit(int wanted) {
        bool gone = unmapped($).load(rl::mo_acquire) >= wanted;
        word($).fetch_add(PINDOWN_WORD_HOLDER, rl::mo_relaxed);
        if (!(word($).load(orders.hold) & PINDOWN_WORD_SLOW) &&
            buffer($).load(rl::mo_relaxed) == wanted) {
            RL_ASSERT(!gone);
            RL_ASSERT(key($).load(rl::mo_relaxed) == wanted);
            RL_ASSERT(registered($) == wanted);
        }
        word($).fetch_sub(PINDOWN_WORD_HOLDER, orders.release);
    }

    bool replace(int entry) {
        if (rl::rand(2) == 0) {
            word($).fetch_or(PINDOWN_WORD_DEAD, rl::mo_relaxed);
            unmapped($).store(entry, rl::mo_release);
        } else {
            uint64_t seen = word($).load(orders.observe);
            if ((seen & PINDOWN_WORD_HOLDERS) ||
                !word($).compare_exchange_strong(seen, seen | PINDOWN_WORD_DEAD, rl::mo_relaxed,
                                                 rl::mo_relaxed))
                return false;
        }
        uint64_t seen = word($).load(orders.observe);
        if (seen & PINDOWN_WORD_HOLDERS)
            return false;
        registered($) = entry + 1;
        buffer($).store(entry + 1, rl::mo_relaxed);
        key($).store(entry + 1, rl::mo_relaxed);
        word($).fetch_sub(PINDOWN_WORD_DEAD, orders.publish);
        return true;
    }
};

bool holds() {
    std::ostream log(nullptr); // Relacy replaces operator new, so the log must not allocate
    rl::test_params parameters;
    parameters.iteration_count = 200'000;
    parameters.output_stream = parameters.progress_stream = &log;
    return rl::simulate<Slot>(parameters);
}

} // namespace

int main() {
    int count = 0, failures = 0;
    auto report = [&](bool good, const char *name) {
        printf("%s %d %s\n", good ? "ok" : "not ok", ++count, name);
        failures += good ? 0 : 1;
    };
    auto weaken = [&](rl::memory_order Orders::*order, const char *name) {
        orders = {};
        orders.*order = rl::mo_relaxed;
        report(!holds(), name);
    };

    report(holds(), "the orderings hold under a weak memory model");
    weaken(&Orders::publish, "a relaxed publication is caught");
    weaken(&Orders::hold, "a relaxed hold is caught");
    weaken(&Orders::release, "a relaxed release is caught");
    weaken(&Orders::observe, "a relaxed look at the holders is caught");
    printf("1..%d\n", count);
    return failures == 0 ? 0 : 1;
}
