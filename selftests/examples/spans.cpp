// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// pindown_verbs.hpp, on a real queue pair.
#include "support/self_connected.hpp"
#include "support/support.hpp"

#include <boost/test/unit_test.hpp>
#include <pindown_verbs.hpp>

#include <numeric>

using namespace pindown;
using namespace pindown::test;

static_assert(Memory<const std::vector<int> &> && Memory<std::span<int>> && Memory<std::string &>);
static_assert(!Memory<std::vector<int>>, "a temporary would be gone before the completion");
static_assert(!Memory<std::vector<std::string> &> && !Memory<int *>);
static_assert(!WritableMemory<const std::vector<int> &> && !WritableMemory<std::span<const int>>);
static_assert(std::has_unique_object_representations_v<Remote>);

namespace {

struct Fixture {
    ibv_wc next(ibv_wc_status expected = IBV_WC_SUCCESS) {
        ibv_wc completion = self.wait();
        requests.complete(completion);
        BOOST_TEST(completion.status == expected);
        return completion;
    }

    [[nodiscard]] uint64_t held() const { return cache.stats().held; }

    Device device;
    Cache cache{device.pd()};
    SelfConnected self{device.pd()};
    InFlight requests{self.qp()};
    Buffer near{16 * KiB}, far{16 * KiB};
};

int error_of(const std::function<void()> &call) {
    try {
        call();
    } catch (const std::system_error &error) {
        return error.code().value();
    }
    return 0;
}

ibv_send_wr unsignalled_write(const Remote &to) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_RDMA_WRITE;
    request.wr.rdma = {to.addr, to.rkey};
    return request;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(spans, Fixture)

BOOST_AUTO_TEST_CASE(a_message_is_gathered_and_scattered) {
    static constexpr std::array<char, 4> header{'h', 'e', 'a', 'd'};
    const std::string body(9000, 'b'), nothing;
    std::string first(6, '-');
    std::vector<char> rest(8998);
    requests.receive(sink(cache, first, rest), 7);
    requests.send(source(cache, header, nothing, body), 8);
    for (const ibv_wc &completion : {next(), next()})
        BOOST_TEST(completion.wr_id == (completion.opcode == IBV_WC_RECV ? 7U : 8U));
    BOOST_TEST(first == "headbb");
    BOOST_TEST(std::string(rest.begin(), rest.end()) == body.substr(2));
    BOOST_TEST(requests.empty());
    BOOST_TEST(held() == 0U);
}

BOOST_AUTO_TEST_CASE(an_empty_message_completes) {
    requests.receive(sink(cache), 1);
    requests.send(source(cache, std::span<int>()), 2);
    BOOST_TEST(next().wr_id + next().wr_id == 3U);
    BOOST_TEST(requests.empty());
}

BOOST_AUTO_TEST_CASE(a_list_serves_plain_verbs) {
    fill(near.bytes(), 1);
    auto list = source(cache, near.bytes().subspan(100, 50));
    BOOST_TEST_REQUIRE(list.size() == 1);
    const ibv_sge sge = *list.data();
    const auto sent = Loopback(device.pd()).local_read(sge.addr, sge.length, sge.lkey);
    BOOST_TEST(std::equal(sent.begin(), sent.end(), near.data() + 100, near.data() + 150));
}

BOOST_AUTO_TEST_CASE(reads_and_writes_reach_a_subrange_and_then_hit) {
    std::vector<int> target(3000), out(1000), in(1000);
    const Exposed exposed = expose(cache, target, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    const Remote middle = exposed.remote.subrange(1000 * sizeof(int), 1000 * sizeof(int));
    for (int round = 1; round <= 10; round++) {
        std::iota(out.begin(), out.end(), round);
        requests.write(source(cache, out), middle);
        next();
        requests.read(sink(cache, in), middle);
        next();
        BOOST_TEST((in == out && std::equal(out.begin(), out.end(), target.begin() + 1000)));
    }
    BOOST_TEST((target[999] == 0 && target[2000] == 0));
    BOOST_TEST(cache.stats().registrations == 3U);
}

BOOST_AUTO_TEST_CASE(a_lease_lasts_until_its_completion) {
    if (!sends_wait_for_a_receive(device.pd()))
        return skip("needs a driver that waits for the RNR timer");
    fill(near.bytes(), 2);
    // The send cannot finish before there is a receive.
    requests.send(source(cache, near.bytes()));
    near.unmap();
    cache.flush();
    BOOST_TEST(held() == 1U);
    requests.receive(sink(cache, far.bytes()));
    next();
    next();
    BOOST_TEST(std::equal(far.data(), far.data() + far.size(), pattern(far.size(), 2).begin()));
    BOOST_TEST(held() == 0U);
    near.map();
}

BOOST_AUTO_TEST_CASE(a_completion_releases_the_unsignalled_requests_before_it_only) {
    const Buffer second(page), later(page);
    const Exposed exposed = expose(cache, far.bytes(), IBV_ACCESS_REMOTE_WRITE);
    requests.post(unsignalled_write(exposed.remote), source(cache, near.bytes()));
    requests.write(source(cache, second.bytes()), exposed.remote, 5);
    requests.write(source(cache, later.bytes()), exposed.remote, 5);
    BOOST_TEST(held() == 4U);
    BOOST_TEST(next().wr_id == 5U);
    BOOST_TEST(held() == 2U);
    next();
    BOOST_TEST(held() == 1U);
}

BOOST_AUTO_TEST_CASE(flushed_requests_release_their_leases) {
    requests.receive(sink(cache, far.bytes()), 1);
    requests.receive(sink(cache, near.bytes()), 2);
    ibv_qp_attr broken{};
    broken.qp_state = IBV_QPS_ERR;
    BOOST_TEST_REQUIRE(ibv_modify_qp(self.qp(), &broken, IBV_QP_STATE) == 0);
    BOOST_TEST(next(IBV_WC_WR_FLUSH_ERR).wr_id == 1U);
    BOOST_TEST(next(IBV_WC_WR_FLUSH_ERR).wr_id == 2U);
    BOOST_TEST(held() == 0U);
}

BOOST_AUTO_TEST_CASE(a_refused_post_holds_nothing) {
    ScatterList<64> too_long;
    for (size_t i = 0; i < 64; i++)
        too_long.add(cache, near.bytes().subspan(i, 1), 0);
    BOOST_TEST(error_of([&] { too_long.add(cache, near.bytes(), 0); }) == E2BIG);
    const int error = error_of([&] { requests.send(std::move(too_long)); });
    BOOST_TEST((error == EINVAL || error == ENOMEM)); // as the provider chooses
    BOOST_TEST(requests.empty());
    BOOST_TEST(held() == 0U);
}

BOOST_AUTO_TEST_CASE(bad_arguments_are_refused) {
    const Remote small{page, 100, 1};
    const std::span<const std::byte> constant = near.bytes(), huge(near.data(), size_t{4} << 30);
    ibv_send_wr chained{};
    chained.next = &chained;
    ibv_wc stray{};
    stray.qp_num = self.qp()->qp_num;
    BOOST_TEST(error_of([&] { requests.write(source(cache, constant), small); }) == ERANGE);
    BOOST_TEST(error_of([&] { requests.read(sink(cache, near.bytes()), small); }) == ERANGE);
    BOOST_TEST(error_of([&] { (void)small.subrange(1, UINT64_MAX); }) == ERANGE);
    BOOST_TEST(error_of([&] { (void)source(cache, huge); }) == EMSGSIZE);
    BOOST_TEST(error_of([&] { (void)expose(cache, constant, IBV_ACCESS_REMOTE_WRITE); }) == EACCES);
    BOOST_TEST(error_of([&] { requests.post(chained, source(cache, constant)); }) == EINVAL);
    BOOST_TEST(error_of([&] { requests.complete(stray); }) == ENOENT);
    far.unmap();
    BOOST_TEST(error_of([&] { (void)source(cache, constant, far.bytes()); }) == EFAULT);
    far.map();
    BOOST_TEST(held() == 0U);
}

BOOST_AUTO_TEST_SUITE_END()
