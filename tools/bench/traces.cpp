// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Synthetic traces, shaped like the buffer use of real programs.
#include "memory.hpp"
#include "work.hpp"

#include <algorithm>
#include <random>
#include <utility>

namespace pindown::bench {
namespace {

constexpr size_t KiB = 1024, MiB = KiB * KiB;

using Random = std::mt19937_64;

// Counts what a subject does with the requests.
class Replay {
public:
    explicit Replay(Subject &subject)
        : subject_(subject), first_(subject.registrations()), last_(first_),
          pinned_before_(pinned_bytes()) {}

    // The ranges are in flight together.
    void transfer(const std::vector<Range> &ranges) {
        std::vector<Held> held;
        for (Range range : ranges) {
            held.push_back(subject_.acquire(range));
            requests_++;
            uint64_t before = std::exchange(last_, subject_.registrations());
            if (last_ == before)
                hits_++;
            else
                peak_ = std::max(peak_, pinned_bytes() - pinned_before_);
        }
        for (Held one : held)
            subject_.release(one);
    }

    [[nodiscard]] Sample result() const {
        return {static_cast<double>(last_ - first_), 100 * hits_ / requests_,
                static_cast<double>(peak_)};
    }

private:
    Subject &subject_;
    uint64_t first_, last_;
    int64_t pinned_before_, peak_ = 0;
    double requests_ = 0, hits_ = 0;
};

// Three fields of 64^3 doubles. Each step sends two planes of each in place, receives the two
// ghost planes beside them, and exchanges the other four faces through packing buffers.
void halo(Replay &replay, Random &) {
    constexpr size_t planes = 66, plane = planes * planes * sizeof(double);
    Buffers fields(3, planes * plane), packed(8, plane);
    for (int step = 0; step < 30; step++)
        for (Range field : fields.all()) {
            std::vector<Range> faces(packed.all().begin(), packed.all().end());
            for (size_t index : {size_t{0}, size_t{1}, planes - 2, planes - 1})
                faces.push_back({field.addr + index * plane, plane});
            replay.transfer(faces);
        }
}

// Each step packs blocks of uneven sizes for 16 ranks into a temporary, which it then frees, and
// receives as many into a lasting buffer.
void all_to_all(Replay &replay, Random &random) {
    constexpr size_t ranks = 16, largest = 64 * KiB;
    Buffers lasting(1, ranks * largest);
    for (int step = 0; step < 25; step++) {
        Buffers temporary(1, ranks * largest);
        std::vector<Range> blocks;
        for (Range buffer : {lasting[0], temporary[0]})
            for (size_t rank = 0; rank < ranks; rank++) {
                blocks.push_back({buffer.addr, largest / 2 + random() % (largest / 2) / 8 * 8});
                buffer.addr += blocks.back().length;
            }
        replay.transfer(blocks);
    }
}

// A window of 256 KiB moves by a quarter of itself through a buffer larger than the limit, twice.
void window(Replay &replay, Random &) {
    constexpr size_t length = 256 * KiB;
    Buffers buffer(1, trace_limit + 4 * MiB);
    for (int pass = 0; pass < 2; pass++)
        for (size_t offset = 0; offset + length <= buffer[0].length; offset += length / 4)
            replay.transfer({{buffer[0].addr + offset, length}});
}

// A pool of twice the limit, where the n-th most popular buffer has 1/n of the first one's use.
void zipf(Replay &replay, Random &random) {
    constexpr size_t length = 128 * KiB;
    Buffers pool(2 * trace_limit / length, length);
    std::vector<double> weights;
    for (size_t rank = 1; rank <= pool.count(); rank++)
        weights.push_back(1 / static_cast<double>(rank));
    std::ranges::shuffle(weights, random);
    std::discrete_distribution<size_t> choose(weights.begin(), weights.end());
    for (int request = 0; request < 4000; request++)
        replay.transfer({pool[choose(random)]});
}

// Ten passes through buffers that exceed the limit by a quarter.
void loop(Replay &replay, Random &) {
    constexpr size_t length = 128 * KiB;
    Buffers pool(trace_limit / length * 5 / 4, length);
    for (int pass = 0; pass < 10; pass++)
        for (Range range : pool.all())
            replay.transfer({range});
}

// Four sets of buffers, each three quarters of the limit, take turns for eight passes each.
void phases(Replay &replay, Random &) {
    constexpr size_t length = 128 * KiB, count = trace_limit / length * 3 / 4;
    Buffers pool(4 * count, length);
    for (size_t first = 0; first < pool.count(); first += count)
        for (int pass = 0; pass < 8; pass++)
            for (Range range : pool.all().subspan(first, count))
                replay.transfer({range});
}

class Trace : public Trial {
public:
    Trace(std::string subject, const Settings &settings, const Case &point)
        : subject_(std::move(subject)), settings_{settings.device, trace_limit, true},
          point_(point) {}

    Sample sample() override {
        constexpr std::array traces = {halo, all_to_all, window, zipf, loop, phases};
        static_assert(traces.size() == trace_names.size());
        auto subject = make_subject(subject_, settings_);
        Replay replay(*subject);
        Random random(point_.seed);
        traces.at(point_.trace)(replay, random);
        return replay.result();
    }

private:
    std::string subject_;
    Settings settings_;
    Case point_;
};

} // namespace

std::unique_ptr<Trial> prepare_trace(const std::string &subject, const Settings &settings,
                                     const Case &point) {
    return std::make_unique<Trace>(subject, settings, point);
}

} // namespace pindown::bench
