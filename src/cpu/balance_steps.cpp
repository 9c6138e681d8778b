#include "cpu/balance_steps.hpp"

#include "base/balance/steps.hpp"
#include "base/quantize/steps.hpp"
#include "cpu/parallel.hpp"
#include "cpu/widest_vectors.hpp"

namespace flashkmeans::cpu {
namespace {

struct AtomicLane : quantize::OneLane {
  static void add(int64_t* sum, int64_t term) { add_atomically(*sum, term); }
  static int64_t take_ticket(int64_t* counter) {
    return std::atomic_ref(*counter).fetch_add(1, std::memory_order_relaxed);
  }
};

}  // namespace

void run_balance_step(ThreadPool& pool, int64_t items, const balance::Step& step) {
  std::visit(
      [&]<class Step>(const Step& own) {
        for_each_item(pool, pool.size(), items, balance::kStepTakesWarp<Step> ? 128 : 0,
                      [&own](int64_t item, int64_t /*slot*/) {
                        if constexpr (balance::kStepTakesWarp<Step>) {
                          with_widest_vectors([&](auto /*bytes*/) { own(item, AtomicLane{}); });
                        } else {
                          own(item, AtomicLane{});
                        }
                      });
      },
      step.any());
}

}  // namespace flashkmeans::cpu
