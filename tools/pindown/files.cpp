// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <system_error>

namespace pindown::tool {

std::string read_small_file(const std::string &path) {
    constexpr size_t most = 1 << 20;
    std::ifstream file(path, std::ios::binary);
    std::string text;
    for (std::array<char, 4096> part{}; file && text.size() <= most;)
        text.append(part.data(), file.read(part.data(), part.size()).gcount());
    if (!file.is_open() || file.bad() || text.size() > most)
        throw std::system_error(text.size() > most ? EFBIG : errno, std::generic_category(),
                                "cannot read " + path);
    return text;
}

void replace_file(const std::string &path, const std::string &text, mode_t mode) {
    struct stat old {};
    if (stat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode))
        throw std::invalid_argument("'" + path + "' is not a regular file");
    std::string draft = path + ".XXXXXX";
    const int fd = mkstemp(draft.data());
    if (fd < 0)
        throw std::system_error(errno, std::generic_category(), "cannot write " + path);
    errno = ENOSPC; // what a short write means
    const bool written = write(fd, text.data(), text.size()) == std::ssize(text) &&
                         fchmod(fd, mode) == 0 && fsync(fd) == 0;
    if (close(fd) != 0 || !written || rename(draft.c_str(), path.c_str()) != 0) {
        const int error = errno;
        unlink(draft.c_str());
        throw std::system_error(error, std::generic_category(), "cannot write " + path);
    }
}

} // namespace pindown::tool
