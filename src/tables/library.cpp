#include "tables/library.hpp"

#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

class ArrowLibrary final : public Library {
 public:
  [[nodiscard]] std::unique_ptr<Table> open(const std::string& path, Container container) const override {
    return container == Container::parquet ? open_parquet(path) : open_ipc(path, container);
  }
  [[nodiscard]] std::unique_ptr<TableWriter> parquet_writer(const IdColumn& id, int64_t nearest,
                                                            ByteSink sink) const override {
    return new_parquet_writer(id, nearest, std::move(sink));
  }
};

}  // namespace
}  // namespace flashkmeans::tables

const flashkmeans::tables::Library* flashkmeans_arrow_library_2() {
  static const flashkmeans::tables::ArrowLibrary library;
  return &library;
}
