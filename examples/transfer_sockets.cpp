// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Copies the server's standard input to the client's standard output, over TCP.
// transfer_rdma.cpp is the same program over RDMA.
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <iterator>
#include <span>
#include <string_view>
#include <system_error>
#include <vector>

namespace {

constexpr uint64_t chunk_size = 256 << 10;

void check(bool ok, const char *what) {
    if (!ok)
        throw std::system_error(errno, std::generic_category(), what);
}

void send_all(int peer, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t sent = send(peer, bytes.data(), bytes.size(), MSG_NOSIGNAL);
        check(sent >= 0, "send");
        bytes = bytes.subspan(sent);
    }
}

void receive_all(int peer, std::span<std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t received = recv(peer, bytes.data(), bytes.size(), 0);
        check(received >= 0, "recv");
        if (received == 0)
            throw std::runtime_error("the server hung up");
        bytes = bytes.subspan(received);
    }
}

void serve(int listener, const addrinfo &address) {
    const std::vector<char> file(std::istreambuf_iterator<char>(std::cin), {});
    check(bind(listener, address.ai_addr, address.ai_addrlen) == 0, "bind");
    check(listen(listener, 1) == 0, "listen");
    const int peer = accept(listener, nullptr, nullptr);
    check(peer >= 0, "accept");
    const uint64_t length = file.size();
    send_all(peer, std::as_bytes(std::span(&length, 1)));
    send_all(peer, std::as_bytes(std::span(file)));
    close(peer);
}

void fetch(int peer, const addrinfo &address) {
    check(connect(peer, address.ai_addr, address.ai_addrlen) == 0, "connect");
    uint64_t length = 0;
    receive_all(peer, std::as_writable_bytes(std::span(&length, 1)));
    std::vector<char> chunk;
    for (uint64_t done = 0; done < length; done += chunk.size()) {
        chunk.resize(std::min(chunk_size, length - done));
        receive_all(peer, std::as_writable_bytes(std::span(chunk)));
        check(std::cout.write(chunk.data(), std::ssize(chunk)).flush().good(), "standard output");
    }
}

} // namespace

int main(int argc, char **argv) try {
    const std::string_view role = argc == 4 ? argv[1] : "";
    if (role != "serve" && role != "fetch")
        throw std::runtime_error("usage: transfer-sockets serve|fetch ADDRESS PORT");
    std::ios::sync_with_stdio(false);
    addrinfo hints{}, *address = nullptr;
    hints.ai_socktype = SOCK_STREAM;
    if (const int error = getaddrinfo(argv[2], argv[3], &hints, &address))
        throw std::runtime_error(gai_strerror(error));
    const int endpoint = socket(address->ai_family, address->ai_socktype, 0);
    check(endpoint >= 0, "socket");
    (role == "serve" ? serve : fetch)(endpoint, *address);
    close(endpoint);
    freeaddrinfo(address);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
