#include "engine/stages/minibatch/batch_reader.hpp"

#include <algorithm>
#include <atomic>
#include <tuple>

#include "engine/backend/events.hpp"

namespace flashkmeans::engine {
namespace {

/// Values and weights share the plan's bytes as they have use for them.
DrawWindow window_for(const RowInput& input, const Executor& exec, const Task& task, const Layout& layout,
                      int64_t all_draws) {
  const auto all = static_cast<double>(std::max<int64_t>(BatchReader::useful_window_bytes(task, all_draws), 1));
  const double share = static_cast<double>(DrawWindow::useful_bytes(input, all_draws)) / all;
  return {exec, task, input, layout, static_cast<int64_t>(share * static_cast<double>(layout.window_bytes)), all_draws};
}

}  // namespace

int64_t BatchReader::useful_window_bytes(const Task& task, int64_t all_draws) {
  return DrawWindow::useful_bytes(task.rows, all_draws) + DrawWindow::useful_bytes(task.weights, all_draws);
}

BatchReader::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout,
                            int64_t capacity)
    : numbers(carver.device<int64_t>(capacity)) {
  const auto staging_for = [&](const RowInput& input) -> Staging {
    if (layout.kept_rows == task.rows.rows() || input.rows() == 0 || input.lies_where(exec.device)) return {};
    const int64_t bytes = capacity * input.row_bytes();
    std::byte* device = carver.device(bytes);
    if (exec.device.reaches(Location::host)) return {device, {device, device}};
    return {device, {carver.pinned(bytes), carver.pinned(bytes)}};
  };
  values = staging_for(task.rows);
  weights = staging_for(task.weights);
}

BatchReader::BatchReader(const Executor& exec, const Task& task, const RowStore& store, int64_t capacity,
                         int64_t all_draws)
    : exec_(exec),
      task_(task),
      store_(store),
      arrays_(take_workspace<Arrays>(exec.memory, exec, task, store.layout(), capacity)),
      values_window_(window_for(task.rows, exec, task, store.layout(), all_draws)),
      weights_window_(window_for(task.weights, exec, task, store.layout(), all_draws)) {}

void BatchReader::read_runs(const RowInput& input, const minibatch::Draws& draws, int64_t first, int64_t count,
                            std::byte* out) const {
  const int64_t piece = std::max<int64_t>(draws.run_rows, 16);
  std::atomic<int64_t> next = 0;
  exec_.threads.run(std::max(1, store_.layout().readers), [&](int64_t /*reader*/, int /*worker*/) {
    for (int64_t begin = next.fetch_add(piece); begin < count; begin = next.fetch_add(piece)) {
      for (int64_t draw = begin, end = std::min(count, begin + piece); draw < end;) {
        const int64_t row = draws.row(first + draw);
        const int64_t length = std::min(draws.consecutive(first + draw, row), end - draw);
        const int64_t own_first = std::max(row, task_.first_row);
        const int64_t own_count = std::min(row + length, task_.first_row + task_.rows.rows()) - own_first;
        if (own_count > 0)
          input.read(own_first - task_.first_row, own_count, out + (draw + own_first - row) * input.row_bytes());
        draw += length;
      }
    }
  });
}

void BatchReader::stage(const minibatch::Draws& draws, int64_t first, int64_t count) {
  const std::tuple<const RowInput&, const Arrays::Staging&, DrawWindow&> columns[] = {
      {task_.rows, arrays_.values, values_window_}, {task_.weights, arrays_.weights, weights_window_}};
  turn_ = 1 - turn_;
  exec_.device.synchronize(event::batch_uploaded + turn_);
  for (const auto& [input, staging, window] : columns) {
    if (staging.device == nullptr) continue;
    if (window.has_room()) {
      window.copy(draws, first, count, staging.host[turn_]);
    } else {
      read_runs(input, draws, first, count, staging.host[turn_]);
    }
  }
  for (const auto& [input, staging, window] : columns) {
    if (staging.device != staging.host[turn_])
      exec_.copy(staging.device, staging.host[turn_], count * input.row_bytes());
  }
  exec_.device.record(event::batch_uploaded + turn_, Lane::compute);
}

minibatch::DrawnRows BatchReader::read(const minibatch::Draws& draws, int64_t first, int64_t count, double* invalid) {
  if (arrays_.values.device != nullptr || arrays_.weights.device != nullptr) stage(draws, first, count);
  exec_.ops.minibatch().for_each(count, 1, minibatch::NumberDraws{draws, first, arrays_.numbers});

  const auto column = [&](const RowInput& input, const Arrays::Staging& staging, const void* kept,
                          DType kept_type) -> minibatch::StoredColumn {
    if (input.rows() == 0) return {};
    if (staging.device != nullptr) return {staging.device, input.type(), input.dims(), true};
    if (input.lies_where(exec_.device)) return {input.address(0), input.type(), input.pitch() / size_of(input.type())};
    return {kept, kept_type, input.dims()};
  };
  const RowBlock kept = store_.blocks().empty() ? RowBlock{} : store_.blocks()[0].rows;
  return {column(task_.rows, arrays_.values, kept.values, kept.type),
          column(task_.weights, arrays_.weights, kept.weights, DType::f64),
          arrays_.numbers,
          task_.first_row,
          task_.rows.rows(),
          task_.dims(),
          task_.spherical(),
          task_.options->metric == Metric::dot,
          invalid};
}

}  // namespace flashkmeans::engine
