// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The main() of every Boost.Test suite. It reports in TAP, like the other suites.
#include "support/support.hpp"

#include <boost/test/results_collector.hpp>
#include <boost/test/tree/observer.hpp>
#include <boost/test/unit_test.hpp>

#include <iostream>

namespace unit_test = boost::unit_test;

namespace {

class Tap : public unit_test::test_observer {
public:
    std::string skip_reason;

    // Boost 1.74 reads an uninitialised flag if an observer starts before its own, which has 0.
    int priority() override { return 1; }

    void test_unit_finish(const unit_test::test_unit &unit, unsigned long /*elapsed*/) override {
        if (unit.p_type != unit_test::TUT_CASE)
            return;
        const auto &results = unit_test::results_collector.results(unit.p_id);
        bool passed = results.passed() && (results.p_assertions_passed > 0 || !skip_reason.empty());
        std::cout << (passed ? "ok " : "not ok ") << ++count_ << ' ' << unit.full_name()
                  << (passed && !skip_reason.empty() ? " # SKIP " + skip_reason : "") << std::endl;
        skip_reason.clear();
    }

    void test_finish() override { std::cout << "1.." << count_ << std::endl; }

private:
    int count_ = 0;
};

Tap &tap() {
    static Tap observer;
    return observer;
}

bool start() {
    unit_test::framework::register_observer(tap());
    return true;
}

} // namespace

void pindown::test::skip(const std::string &reason) { tap().skip_reason = reason; }

int main(int argc, char **argv) {
    setenv("BOOST_TEST_COLOR_OUTPUT", "no", 0);
    return unit_test::unit_test_main(start, argc, argv);
}
