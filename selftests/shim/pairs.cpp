// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: pairs COUNT BYTES [fork]. Registers one buffer COUNT times, for tests of the shim's
// output.
#include "support/support.hpp"

#include <unistd.h>

#include <cstdlib>

using namespace pindown::test;

int main(int argc, char **argv) {
    bool forks = argc > 3;
    if (argc < 3 || (forks && ibv_fork_init() != 0))
        return 2;
    Device device;
    Buffer buffer(std::stoul(argv[2]));
    buffer.bytes().front() = std::byte{42};
    for (int count = std::stoi(argv[1]); count > 0; count--) {
        ibv_mr *mr = ibv_reg_mr(device.pd(), buffer.data(), buffer.size(), remote_access);
        if (mr == nullptr || ibv_dereg_mr(mr) != 0)
            return 1;
    }
    return forks ? in_child([&] { return buffer.bytes().front() == std::byte{42} ? 0 : 1; }) : 0;
}
