// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Commands describe rows once; this prints them as a table or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace pindown::tool {

struct Format {
    bool json = false;
    bool pretty = false;
    bool details = false;
};

struct Bytes {
    uint64_t count;
};

struct Ratio {
    uint64_t part, whole;
};

// A word such as "unlimited" in a table, and null in JSON.
struct Absent {
    const char *word;
};

struct Field {
    const char *name;
    std::variant<uint64_t, Bytes, Ratio, Absent, std::string> value;
    bool is_detail = false;     // in tables only with --details
    const char *note = nullptr; // what it means, beside it in a record's text
};

using Row = std::vector<Field>;

inline void append(Row &row, const Row &more) { row.insert(row.end(), more.begin(), more.end()); }

// Prints rows of the same fields as they come, so that a long listing needs little memory.
class Listing {
public:
    explicit Listing(Format format) : format_(format) {}
    void add(const Row &row);
    void finish();

private:
    struct Column {
        size_t width;
        bool is_text;
    };

    void print_pending();

    Format format_;
    size_t rows_ = 0;
    std::vector<Column> columns_;
    std::vector<std::vector<std::string>> pending_;
};

void print_rows(Format format, const std::vector<Row> &rows);

// The largest numbers first, or text in its order. Throws std::invalid_argument for no such field.
void sort_rows(std::vector<Row> &rows, const std::string &name);

// Makes details of the fields that can be spared, in turn, until the table is no wider than this.
void fit_width(std::vector<Row> &rows, size_t width,
               std::initializer_list<std::string_view> spared);

// One field to a line, or one object.
std::string record_text(Format format, const Row &record);

// The same. Rows follow as a table, or as its member of that name.
void print_record(Format format, const Row &record, const char *rows_name = nullptr,
                  const std::vector<Row> &rows = {});

} // namespace pindown::tool
