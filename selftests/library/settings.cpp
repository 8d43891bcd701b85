// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Sizes and variables. These need no device.
#include <boost/test/unit_test.hpp>
#include <pindown.h>
#include <unistd.h>

BOOST_AUTO_TEST_SUITE(settings)

BOOST_AUTO_TEST_CASE(sizes_read_as_people_type_them) {
    uint64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), bytes = 0;
    for (auto [text, expected] : {std::pair<const char *, uint64_t>{"0", 0},
                                  {"4096 B", 4096},
                                  {"512M", 512 << 20},
                                  {" 2 GiB\r\n", 2ULL << 30},
                                  {"1.5g", 3 << 29},
                                  {"8kb", 8192},
                                  {"25%", memory / 4},
                                  {"12.5 %", memory / 8},
                                  {"Unlimited", PINDOWN_NO_LIMIT}}) {
        BOOST_TEST(pindown_parse_size(text, &bytes) == 0, text);
        BOOST_TEST(bytes == expected, text);
    }
    for (const char *text : {"", "M", "-1", "1.5", "1,5G", "101%", "5X", "1G 2", "nan", "0x10",
                             "20000000T", "99999999999999999999"})
        BOOST_TEST(pindown_parse_size(text, &bytes) == EINVAL, text);
}

BOOST_AUTO_TEST_CASE(times_read_as_people_type_them) {
    uint64_t ms = 0;
    for (auto [text, expected] : {std::pair<const char *, uint64_t>{"250", 250},
                                  {"30s", 30'000},
                                  {" 2 MIN\n", 120'000},
                                  {"0.5h", 1'800'000},
                                  {"unlimited", PINDOWN_NO_LIMIT}})
        BOOST_TEST((pindown_parse_time(text, &ms) == 0 && ms == expected), text);
    for (const char *text : {"", "s", "-1s", "1.5", "1 fortnight", "1m30s", "9999999999999999h"})
        BOOST_TEST(pindown_parse_time(text, &ms) == EINVAL, text);
}

BOOST_AUTO_TEST_CASE(a_bad_variable_is_named_with_what_it_takes) {
    pindown_options options;
    for (auto [name, takes] : {std::pair{"PINDOWN_REMOTE", "fenced, off, exact or covering"},
                               {"PINDOWN_DISABLE", "0 or 1"},
                               {"PINDOWN_MAX_BYTES", "a size"},
                               {"PINDOWN_MAX_ENTRIES", "a whole number"},
                               {"PINDOWN_IDLE_MS", "a time"}}) {
        setenv(name, "7 dwarfs", 1);
        BOOST_TEST(pindown_options_init(&options, sizeof options) == EINVAL);
        BOOST_TEST(
            std::string(pindown_last_error()).starts_with(name + std::string(" takes ") + takes));
        unsetenv(name);
    }
}

BOOST_AUTO_TEST_SUITE_END()
