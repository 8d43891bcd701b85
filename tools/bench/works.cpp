// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The timed works.
#include "counters.hpp"
#include "work.hpp"

#include <linux/io_uring.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <future>
#include <latch>
#include <optional>
#include <random>
#include <thread>

namespace pindown::bench {
namespace {

double now(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec * 1'000'000'000L + time.tv_nsec);
}

// Nanoseconds for each of count operations. The wall clock includes the kernel's workers.
double time_each(size_t count, auto operations, clockid_t clock = CLOCK_MONOTONIC) {
    double start = now(clock);
    operations();
    return (now(clock) - start) / static_cast<double>(count);
}

// How many cycles take about this long, once warm.
size_t repeats_for(Subject &subject, std::span<const Range> ranges, double ns) {
    subject.cycle(ranges, 1);
    for (size_t repeats = 1;; repeats *= 2) {
        auto run = [&] { subject.cycle(ranges, repeats); };
        if (time_each(1, run, CLOCK_THREAD_CPUTIME_ID) > ns)
            return repeats;
    }
}

// Enough buffers to hide the clock and one flush, in bounded memory.
size_t batch_for(size_t size) { return std::clamp<size_t>((size_t{4} << 20) / size, 1, 256); }

// Moves this thread to the index-th CPU that the process may use.
void run_on_cpu(size_t index) {
    cpu_set_t allowed;
    if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0)
        fail("sched_getaffinity");
    index %= CPU_COUNT(&allowed);
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || index-- > 0)
        cpu++;
    CPU_ZERO(&allowed);
    CPU_SET(cpu, &allowed);
    if (sched_setaffinity(0, sizeof allowed, &allowed) != 0)
        fail("sched_setaffinity");
}

class SubjectTrial : public Trial {
public:
    // From now on a sample has counts in place of the time.
    void start_counting() { counters_.emplace(); }

protected:
    SubjectTrial(const std::string &name, const Settings &settings)
        : subject_(make_subject(name, settings)) {}

    // The time of each operation, and its registrations, which show that it is what it claims.
    Sample measure(size_t count, auto operations, clockid_t clock = CLOCK_MONOTONIC) {
        if (counters_) {
            const auto [calls, umrs, commands] = counters_->during(operations);
            const auto each = static_cast<double>(count);
            return {calls / each, umrs / each, commands / each};
        }
        uint64_t before = subject_->registrations();
        double ns = time_each(count, operations, clock);
        auto made = static_cast<double>(subject_->registrations() - before);
        return {ns, made / static_cast<double>(count)};
    }

    // The same, up to the last deregistration. A peer gets there by closing its cache, so take off
    // what it costs to flush an empty one.
    Sample measure_and_flush(size_t count, auto operations) {
        Sample sample = measure(count, [&] {
            operations();
            subject_->flush();
        });
        subject_->reopen();
        std::ranges::transform(sample, measure(count, [&] { subject_->flush(); }), sample.begin(),
                               std::minus());
        subject_->reopen();
        return sample;
    }

    Sample measure_hits(std::span<const Range> ranges, size_t repeats) {
        auto hits = [&] { subject_->cycle(ranges, repeats); };
        return measure(ranges.size() * repeats, hits, CLOCK_THREAD_CPUTIME_ID);
    }

    std::unique_ptr<Subject> subject_;
    std::optional<Counters> counters_;
};

class Hit : public SubjectTrial {
public:
    Hit(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), buffer_(1, point.size) {
        subject_->cycle(buffer_.all(), name == "default" ? 16 : 1); // until it has all its windows
        repeats_ = repeats_for(*subject_, buffer_.all(), 3e6);
    }

    Sample sample() override { return measure_hits(buffer_.all(), repeats_); }

private:
    Buffers buffer_;
    size_t repeats_;
};

// A second use of the same range would be a hit, so each is a page shorter than the last.
template <bool is_resident>
class Pool : public SubjectTrial {
public:
    Pool(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), size_(point.size) {}

    Sample sample() override {
        const Range pool = map(size_ -= page, is_resident ? MAP_POPULATE : 0);
        Held held{};
        const double ns = time_each(1, [&] { held = subject_->acquire(pool); });
        subject_->release(held);
        subject_->flush();
        unmap(pool);
        return {ns};
    }

private:
    size_t size_;
};

// io_uring's rings stand in for a GPU's memory: verbs pins them, and pindown never caches them.
class Refusal : public SubjectTrial {
public:
    Refusal(const std::string &name, const Settings &settings, const Case &)
        : SubjectTrial(name, settings) {
        io_uring_params parameters{};
        const auto ring = static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters));
        void *memory =
            mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
        if (memory == MAP_FAILED)
            fail("mapping an io_uring");
        close(ring);
        memory_ = {static_cast<std::byte *>(memory), page};
    }
    ~Refusal() override { munmap(memory_.addr, memory_.length); }

    Sample sample() override { return measure_hits({&memory_, 1}, 500); }

private:
    Range memory_{};
};

class Miss : public SubjectTrial {
public:
    Miss(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), buffers_(batch_for(point.size), point.size) {
        // Pages that happen to be neighbours in RAM register a quarter faster, so let none be.
        for (size_t first : {size_t{0}, page})
            for (Range range : buffers_.all())
                for (size_t offset = first; offset < range.length; offset += 2 * page)
                    range.addr[offset] = std::byte{1};
    }

    Sample sample() override {
        return measure_and_flush(buffers_.count(), [&] { subject_->cycle(buffers_.all(), 1); });
    }

private:
    Buffers buffers_;
};

class Invalidation : public SubjectTrial {
public:
    Invalidation(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), size_(point.size) {}

    Sample sample() override {
        std::vector<std::pair<Range, Held>> buffers;
        for (size_t i = 0; i < batch_for(size_); i++) {
            Range range = map(size_);
            buffers.emplace_back(range, subject_->acquire(range));
        }
        return measure_and_flush(buffers.size(), [&] {
            for (auto [range, held] : buffers) {
                subject_->release(held);
                unmap(range);
            }
        });
    }

private:
    size_t size_;
};

class Churn : public SubjectTrial {
public:
    Churn(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), size_(point.size) {}

    Sample sample() override {
        size_t count = batch_for(size_);
        return measure_and_flush(count, [&] {
            for (size_t i = 0; i < count; i++) {
                Range range = map(size_);
                subject_->cycle({&range, 1}, 1);
                unmap(range);
            }
        });
    }

private:
    size_t size_;
};

// Linux reports a cut as a change to the whole 2 MiB block around it, where the buffer lies too.
class Cut : public SubjectTrial {
public:
    Cut(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), mapping_(1, point.size + 3 * block) {
        std::byte *start = mapping_[0].addr;
        start += -reinterpret_cast<uintptr_t>(start) % block;
        cut_ = {start + page, page};
        buffer_ = {start + 3 * page, point.size};
        subject_->cycle({&buffer_, 1}, 1);
    }

    Sample sample() override {
        return measure(16, [&] {
            for (int i = 0; i < 16; i++) {
                unmap(cut_);
                map(page, 0, cut_.addr);
                subject_->cycle({&buffer_, 1}, 1);
            }
        });
    }

private:
    static constexpr size_t block = 2 << 20;

    Buffers mapping_;
    Range cut_{}, buffer_{};
};

class Interior : public SubjectTrial {
public:
    Interior(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, {settings.device, settings.max_bytes, true}),
          buffers_(point.entries, point.size) {
        prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0); // a cache's own tables may want huge pages
        subject_->cycle(buffers_.all(), 1);
        std::mt19937_64 random(point.seed);
        for (size_t i = 0; i < std::max<size_t>(4 * point.entries, 4096); i++) {
            size_t offset = random() % point.size;
            requests_.push_back({buffers_[random() % point.entries].addr + offset,
                                 1 + random() % (point.size - offset)});
        }
        repeats_ = repeats_for(*subject_, requests_, 3e6);
    }

    ~Interior() override { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }

    Sample sample() override { return measure_hits(requests_, repeats_); }

private:
    Buffers buffers_;
    std::vector<Range> requests_;
    size_t repeats_;
};

template <bool share>
class Threads : public SubjectTrial {
public:
    Threads(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), buffers_(point.threads, point.size) {
        subject_->cycle(buffers_.all(), 1);
    }

    // CPUs differ in speed from moment to moment, so each thread also runs alone, just before.
    Sample sample() override {
        size_t count = buffers_.count();
        double alone = 0;
        for (size_t i = 0; i < count; i++)
            alone += rate_of_threads(i, 1) / static_cast<double>(count);
        double together = rate_of_threads(0, count);
        return {together, together / alone};
    }

private:
    // The threads run for a fixed time, so that the rate is that of all of them at once.
    double rate_of_threads(size_t first, size_t count) {
        std::latch ready(static_cast<ptrdiff_t>(count));
        auto rate_of_thread = [&](size_t index) {
            ready.count_down();
            run_on_cpu(index);
            while (!ready.try_wait())
                std::this_thread::yield();
            constexpr size_t repeats = 4096;
            double start = now(), elapsed = 0, hits = 0;
            for (; elapsed < 20e6; elapsed = now() - start, hits += repeats)
                subject_->cycle(buffers_.all().subspan(share ? 0 : index, 1), repeats);
            return hits / elapsed * 1e3;
        };
        std::vector<std::future<double>> rates;
        for (size_t i = first; i < first + count; i++)
            rates.push_back(std::async(std::launch::async, rate_of_thread, i));
        double total = 0;
        for (auto &rate : rates)
            total += rate.get();
        return total;
    }

    Buffers buffers_;
};

class Stall : public SubjectTrial {
public:
    Stall(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings), small_(1, point.size), large_(1, size_t{256} << 20) {}

    Sample sample() override {
        std::atomic<Phase> phase = starting;
        auto hitter = std::async(std::launch::async, [&] { return hit_during(phase); });
        auto misser = std::async(std::launch::async, [&] { return miss_during(phase); });
        double miss = misser.get();
        Sample sample = hitter.get();
        sample[0] = miss;
        subject_->flush();
        subject_->reopen();
        return sample;
    }

private:
    enum Phase { starting, hitting, missing, done };

    // Ends the other thread's wait however this one leaves.
    struct Finish {
        std::atomic<Phase> &phase;
        ~Finish() { phase = done; }
    };

    static double sleeps() {
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        return static_cast<double>(usage.ru_nvcsw);
    }

    double miss_during(std::atomic<Phase> &phase) {
        Finish finish{phase};
        run_on_cpu(0);
        while (phase == starting)
            std::this_thread::yield();
        Held held{};
        phase = missing;
        double ns = time_each(1, [&] { held = subject_->acquire(large_[0]); });
        phase = done;
        subject_->release(held);
        return ns;
    }

    Sample hit_during(std::atomic<Phase> &phase) {
        Finish finish{phase};
        run_on_cpu(1);
        auto hit = [&] { subject_->cycle(small_.all(), 1); };
        time_each(1, hit);
        double longest = 0, hits = 0, slept = sleeps();
        phase = hitting;
        while (phase != done) {
            longest = std::max(longest, time_each(1, hit));
            hits += phase == missing;
        }
        return {0, longest, hits, sleeps() - slept};
    }

    Buffers small_, large_;
};

// Plain verbs holds as many MRs as the cache has entries.
class Scale : public SubjectTrial {
public:
    Scale(const std::string &name, const Settings &settings, const Case &point)
        : SubjectTrial(name, settings),
          buffers_(std::max(point.entries, least_buffers), page, 3 * page), apart_(batch, page),
          random_(point.seed) {
        auto entries = buffers_.all().first(point.entries);
        for (Range range : buffers_.all())
            *range.addr = std::byte{1};
        // So that no mapping covers a 2 MiB block: that is another work, Cut.
        for (size_t i = 0; i < buffers_.all().size(); i += 64)
            unmap({buffers_.all()[i].addr + page, page});
        held_.reserve(entries.size());
        // Let the last case's memory be freed, and the per-CPU counts be folded in.
        std::this_thread::sleep_for(std::chrono::milliseconds(1500));
        int64_t before = bytes_outside_kernel();
        if (subject_->caches())
            subject_->cycle(entries, 1);
        else
            for (Range range : entries)
                held_.push_back(subject_->acquire(range));
        std::this_thread::sleep_for(std::chrono::milliseconds(1500));
        kernel_bytes_ = static_cast<double>(before - bytes_outside_kernel()) /
                        static_cast<double>(point.entries);
    }

    ~Scale() override {
        for (Held held : held_)
            subject_->release(held);
    }

    Sample sample() override {
        // So that one burst of the kernel's own work cannot cover most of the samples.
        std::this_thread::sleep_for(std::chrono::milliseconds(170));
        std::vector<Range> gaps;
        std::ranges::sample(buffers_.all(), std::back_inserter(gaps), batch, random_);
        for (Range &gap : gaps)
            gap.addr += 2 * page;

        populate(gaps);
        std::vector<Held> held(batch);
        double miss = 0;
        auto misses = [&] {
            for (size_t i = 0; i < batch; i++)
                held[i] = subject_->acquire(gaps[i]);
        };
        double miss_cpu = time_each(
            batch, [&] { miss = time_each(batch, misses); }, CLOCK_THREAD_CPUTIME_ID);
        double invalidation = time_each(batch, [&] {
            for (size_t i = 0; i < batch; i++) {
                subject_->release(held[i]);
                unmap(gaps[i]);
            }
            subject_->reap(gaps[0]);
        });
        return {miss,
                miss_cpu,
                invalidation,
                time_unmaps(gaps),
                time_unmaps(apart_.all()),
                kernel_bytes_,
                static_cast<double>(subject_->evictions())};
    }

private:
    static constexpr uint64_t batch = 64;
    // munmap's own cost depends on the mappings, so small cases have as many as this one.
    static constexpr uint64_t least_buffers = 10'000;

    static void populate(std::span<const Range> ranges) {
        for (Range range : ranges)
            map(range.length, MAP_POPULATE, range.addr);
    }

    static double time_unmaps(std::span<const Range> ranges) {
        populate(ranges);
        double ns = time_each(ranges.size(), [&] { std::ranges::for_each(ranges, unmap); });
        populate(ranges);
        return ns;
    }

    Buffers buffers_, apart_;
    std::mt19937_64 random_;
    std::vector<Held> held_;
    double kernel_bytes_;
};

// The child inherits this process's LD_PRELOAD.
class Start : public Trial {
public:
    Start(const std::string &, const Settings &, const Case &) {}

    Sample sample() override {
        return {time_each(1, [] {
            char path[] = "/bin/true";
            char *argv[] = {path, nullptr};
            pid_t pid = 0;
            if (int error = posix_spawn(&pid, path, nullptr, nullptr, argv, environ))
                fail(path, error);
            waitpid(pid, nullptr, 0);
        })};
    }
};

template <class Kind>
std::unique_ptr<Trial> prepare(const std::string &subject, const Settings &settings,
                               const Case &point) {
    return std::make_unique<Kind>(subject, settings, point);
}

template <class Kind>
std::unique_ptr<Trial> prepare_counted(const std::string &subject, const Settings &settings,
                                       const Case &point) {
    auto trial = std::make_unique<Kind>(subject, settings, point);
    trial->start_counting();
    return trial;
}

} // namespace

const std::vector<Work> &works() {
    using Names = std::vector<std::string>;
    static const Names timed = {"ns", "registrations"};
    static const Names caches = {"library", "ucx", "ofi-memhooks", "ofi-uffd"};
    auto with = [](Names names, const Names &more) {
        names.insert(names.end(), more.begin(), more.end());
        return names;
    };
    static const Names real =
        with(caches, {"verbs", "shim", "default", "ucx-guarded", "ofi-guarded"});
    static const Names counts = {"system_calls", "umrs", "commands"},
                       ours = {"verbs", "library", "shim", "default"};
    // clang-format off
    static const std::vector<Work> all = {
        {"hit", "acquire and release one buffer, again and again",
         Axis::size, timed, with(real, {"fenced", "atomics", "floor"}), prepare<Hit>},
        {"miss", "acquire and release a resident buffer once, and deregister it",
         Axis::size, timed, with(real, {"fenced", "odp"}), prepare<Miss>},
        {"invalidation", "release a buffer, unmap it, and deregister it",
         Axis::size, {"ns"}, with(real, {"odp"}), prepare<Invalidation>},
        {"hit-counts", "what a hit asks of the kernel and of the model of mlx5",
         Axis::size, counts, real, prepare_counted<Hit>},
        {"miss-counts", "the same for a miss", Axis::size, counts, real, prepare_counted<Miss>},
        {"invalidation-counts", "the same for an invalidation",
         Axis::size, counts, real, prepare_counted<Invalidation>},
        {"fresh-pool", "acquire memory that has never been touched",
         Axis::size, {"ns"}, ours, prepare<Pool<false>>},
        {"resident-pool", "the same, once its pages are there",
         Axis::size, {"ns"}, ours, prepare<Pool<true>>},
        {"churn", "map, acquire, release, unmap",
         Axis::size, timed, with(real, {"odp"}), prepare<Churn>},
        {"cut", "unmap and map a page in the midst of a large mapping, and acquire its neighbour",
         Axis::size, timed, with(real, {"odp"}), prepare<Cut>},
        {"refusal", "acquire and release memory that is never cached",
         Axis::none, {"ns"}, {"verbs", "library", "shim"}, prepare<Refusal>},
        {"interior", "hit on a random part of a random entry",
         Axis::entries, timed, caches, prepare<Interior>},
        {"threads", "threads hit on their own buffers",
         Axis::threads, {"hits_per_us", "speedup"}, with(caches, {"shim", "atomics"}),
         prepare<Threads<false>>},
        {"sharing", "threads hit on one buffer",
         Axis::threads, {"hits_per_us", "speedup"}, with(caches, {"shim"}), prepare<Threads<true>>},
        {"stall", "one thread hits while another's miss registers 256 MiB",
         Axis::none, {"miss_ns", "longest_hit_ns", "hits", "sleeps"}, with(caches, {"shim"}),
         prepare<Stall>},
        {"scale", "one page among many entries",
         Axis::entries,
         {"miss_ns", "miss_cpu_ns", "invalidation_ns", "munmap_between_ns", "munmap_apart_ns",
          "kernel_bytes", "evictions"},
         {"verbs", "library"}, prepare<Scale>},
        {"start", "run /bin/true",
         Axis::none, {"ns"}, {"verbs", "shim"}, prepare<Start>},
        {"trace", "replay a trace under a limit",
         Axis::trace, {"registrations", "hit_percent", "peak_pinned_bytes", "peak_idle_bytes"},
         with(caches, {"offline"}), prepare_trace, false},
        {"loop", "pass four times through 1.5 times as many buffers as the cache may keep",
         Axis::entries, {"kept_percent"}, {"library"}, prepare_loop, false},
    };
    // clang-format on
    return all;
}

} // namespace pindown::bench
