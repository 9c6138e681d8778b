#include "tables/ipc_batches.hpp"

#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/message.h>
#include <arrow/ipc/reader.h>
#include <sys/mman.h>

#include <algorithm>
#include <system_error>

#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

/// Arrow's own mapped file reads ahead through a whole batch, however little of it is wanted.
class Mapping final : public arrow::Buffer {
 public:
  explicit Mapping(const std::string& path) : Buffer(nullptr, 0) {
    const auto file = checked(arrow::io::ReadableFile::Open(path));
    const int64_t bytes = checked(file->GetSize());
    void* address = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file->file_descriptor(), 0);
    if (address == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "it cannot be mapped");
    data_ = static_cast<const uint8_t*>(address);
    size_ = capacity_ = bytes;
  }
  ~Mapping() override { munmap(const_cast<uint8_t*>(data_), size_); }
};

std::shared_ptr<arrow::io::BufferReader> map_file(const std::string& path) {
  return std::make_shared<arrow::io::BufferReader>(std::make_shared<Mapping>(path));
}

arrow::ipc::IpcReadOptions reading_only(int field) {
  arrow::ipc::IpcReadOptions options;
  options.memory_pool = allocator();
  options.use_threads = false;
  options.included_fields = {field};
  return options;
}

}  // namespace

IpcBatches::IpcBatches(std::string path, Container container) : path_(std::move(path)), container_(container) {}

std::shared_ptr<arrow::Schema> IpcBatches::schema() const {
  if (container_ == Container::arrow_stream) {
    return checked(arrow::ipc::RecordBatchStreamReader::Open(map_file(path_)))->schema();
  }
  return checked(arrow::ipc::RecordBatchFileReader::Open(map_file(path_)))->schema();
}

void IpcBatches::list(int field) {
  size_t batches = 0;
  if (container_ == Container::arrow_file) {
    batches = checked(arrow::ipc::RecordBatchFileReader::Open(map_file(path_)))->num_record_batches();
  } else {
    for (int64_t offset = 0;;) {
      const auto stream = map_file(path_);  // Anew, so that the pages around earlier headers are given back.
      check(stream->Seek(offset));
      const auto message = checked(arrow::ipc::ReadMessage(stream.get(), allocator()));
      if (!message) break;
      if (message->type() == arrow::ipc::MessageType::RECORD_BATCH) offsets_.push_back(offset);
      offset = checked(stream->Tell());
    }
    batches = offsets_.size();
  }
  for (size_t batch = 0; batch < batches; ++batch) {
    const int64_t height = load(batch, field)->length();
    if (height > INT64_MAX - rows()) throw std::runtime_error("a record batch is damaged");
    starts_.push_back(rows() + height);
  }
}

size_t IpcBatches::batch_of(int64_t row) const { return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1; }

std::shared_ptr<arrow::Array> IpcBatches::load(size_t batch, int field) const {
  const auto file = map_file(path_);
  std::shared_ptr<arrow::RecordBatch> loaded;
  if (container_ == Container::arrow_file) {
    const auto reader = checked(arrow::ipc::RecordBatchFileReader::Open(file, reading_only(field)));
    if (std::cmp_greater_equal(batch, reader->num_record_batches())) throw std::runtime_error("a record batch is gone");
    check(reader->PreBufferMetadata({static_cast<int>(batch)}));  // Otherwise Arrow copies the whole field.
    loaded = checked(reader->ReadRecordBatch(static_cast<int>(batch)));
  } else {
    arrow::ipc::DictionaryMemo dictionaries;
    const auto stored = checked(arrow::ipc::ReadSchema(file.get(), &dictionaries));
    check(file->Seek(offsets_[batch]));
    loaded = checked(arrow::ipc::ReadRecordBatch(stored, &dictionaries, reading_only(field), file.get()));
  }
  check(loaded->Validate());
  return loaded->column(0);
}

bool IpcBatches::can_load(const arrow::DataType& type) const {
  if (container_ == Container::arrow_file) return true;
  return type.id() != arrow::Type::DICTIONARY &&
         std::ranges::all_of(type.fields(), [&](const auto& field) { return can_load(*field->type()); });
}

std::function<std::shared_ptr<arrow::Array>()> IpcBatches::replay(int field) const {
  const auto file = checked(arrow::io::ReadableFile::Open(path_, allocator()));
  return [reader = checked(arrow::ipc::RecordBatchStreamReader::Open(file, reading_only(field)))] {
    const auto batch = checked(reader->Next());
    return batch ? batch->column(0) : nullptr;
  };
}

}  // namespace flashkmeans::tables
