// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: mlx5-model SOCKET
//
// A model of a ConnectX adapter, on which a guest's own mlx5 drivers run. It listens at SOCKET,
// prints a line when it is ready, and serves one QEMU. It exits with 1 after a fault.
#include "adapter.hpp"

#include <err.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string>

namespace {
std::set<std::string> faults;
} // namespace

void pindown::mlx5::fault(const char *format, ...) {
    std::array<char, 256> line{};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.data(), line.size(), format, arguments);
    va_end(arguments);
    if (faults.insert(line.data()).second)
        warnx("%s", line.data());
}

int main(int argc, char **argv) {
    sockaddr_un address{AF_UNIX, {}};
    if (argc != 2 || strlen(argv[1]) >= sizeof address.sun_path)
        errx(2, "give the path of a socket, of less than %zu bytes", sizeof address.sun_path);
    memcpy(address.sun_path, argv[1], strlen(argv[1]));
    const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, reinterpret_cast<sockaddr *>(&address), sizeof address) != 0 ||
        listen(listener, 1) != 0)
        err(2, "%s", argv[1]);
    puts("ready");
    fclose(stdout);

    pindown::mlx5::Bus bus;
    pindown::mlx5::Adapter adapter(bus);
    serve(accept(listener, nullptr, nullptr), bus, adapter);
    return faults.empty() ? 0 : 1;
}
