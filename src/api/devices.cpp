#include "api/devices.hpp"

#include <algorithm>
#include <charconv>

#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "engine/rows/row_input.hpp"

namespace flashkmeans::api {
namespace {

std::vector<int> parse_gpu_list(const std::string& name) {
  std::vector<int> gpus;
  const char* end = name.data() + name.size();
  for (const char* next = name.starts_with("cuda:") ? name.data() + 5 : end; next != end;) {
    int index = 0;
    const auto [stop, error] = std::from_chars(next, end, index);
    if (error != std::errc() || index < 0 || (stop != end && *stop != ',')) break;
    gpus.push_back(index);
    if (stop == end) return gpus;
    next = stop + 1;
  }
  engine::refuse("the device \"" + name + "\" is unknown; use auto, cpu, cuda, cuda:1, cuda:0,1 or cuda:all");
}

}  // namespace

void HoldingGpu::add(const void* memory, Location location, const char* name) {
  if (memory == nullptr || location != Location::device) return;
  const std::optional<int> holder = gpu::gpu_holding(memory);
  if (!holder) engine::refuse(std::string(name) + " are said to be on a device, but no GPU holds them");
  if (index && index != holder) engine::refuse(std::string(name) + " are on another GPU than the other arguments");
  index = holder;
}

void HoldingGpu::add(const Rows& rows, const char* name) {
  const MatrixView view = rows.source != nullptr ? rows.source->view().value_or(MatrixView{}) : rows.view;
  add(view.data, view.location, name);
}

DeviceChoice::DeviceChoice(std::string name) : name_(std::move(name)) {
  if (name_ == "auto") kind_ = Kind::automatic;
  if (name_ == "cpu") kind_ = Kind::cpu;
  if (name_ == "cuda") kind_ = Kind::any_gpu;
  if (name_ == "cuda:all") kind_ = Kind::all_gpus;
  if (kind_ == Kind::listed) listed_ = parse_gpu_list(name_);
}

std::vector<int> DeviceChoice::gpus(std::optional<int> holder) {
  if (holder && (kind_ == Kind::automatic || kind_ == Kind::any_gpu)) return std::vector<int>(1, *holder);
  if (!default_gpus_) default_gpus_ = gpus_without_hint();
  if (holder && std::ranges::any_of(*default_gpus_, [&](int gpu) { return gpu != *holder; }))
    engine::refuse("an argument is on GPU " + std::to_string(*holder) + ", but the device is " + name_);
  return *default_gpus_;
}

std::vector<int> DeviceChoice::gpus_without_hint() const {
  if (kind_ == Kind::cpu || kind_ == Kind::listed) return listed_;
  std::string why_none;
  std::vector<int> gpus;
  for (const GpuInfo& info : gpu::usable_gpus(&why_none)) {
    if (gpus.empty() || kind_ == Kind::all_gpus) gpus.push_back(info.index);
  }
  if (gpus.empty() && kind_ != Kind::automatic) throw Error(ErrorCode::device, "there is no usable GPU: " + why_none);
  return gpus;
}

std::vector<engine::BackendFactory> backends_for(const std::vector<int>& gpus, Allocator* allocator) {
  std::vector<engine::BackendFactory> backends;
  backends.reserve(gpus.size());
  for (const int index : gpus)
    backends.emplace_back(
        [index, allocator](ThreadPool& threads) { return gpu::make_backend(index, allocator, threads); });
  if (gpus.empty()) backends.emplace_back(cpu::make_backend);
  return backends;
}

std::vector<std::string> take_notes() { return gpu::take_notes(); }

}  // namespace flashkmeans::api
