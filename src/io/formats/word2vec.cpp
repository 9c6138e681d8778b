// word2vec's binary format: a line with the rows and the dimensions, then for each row a word, a blank and float32s.
#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "io/formats/formats.hpp"
#include "io/formats/text/cells.hpp"
#include "io/formats/unpacked.hpp"
#include "io/spilled_ids.hpp"

namespace flashkmeans::io {
namespace {

struct ShapeLine {
  int64_t rows = 0;
  int64_t dims = 0;
  size_t bytes = 0;
};

std::optional<ShapeLine> shape_line_of(std::string_view head) {
  const size_t blank = head.find(' ');
  const size_t end = head.find('\n');
  if (end == std::string_view::npos || blank > end) return std::nullopt;
  const std::string rows(head.substr(0, blank));
  const std::string dims(head.substr(blank + 1, end - blank - 1));
  if (!text::is_whole_number(rows) || !text::is_whole_number(dims)) return std::nullopt;
  return ShapeLine{std::stoll(rows), std::stoll(dims), end + 1};
}

/// Gives the values, and adds the words to the ids.
class WordVectorStream final : public Stream {
 public:
  WordVectorStream(const FilePtr& file, SpilledIds& words)
      : path_(file->path()), source_(whole_stream(file)), words_(words) {
    hold(Probe::kHeadBytes);
    const std::optional<ShapeLine> line = shape_line_of(window_);
    if (!line) refuse(path_, "lacks word2vec's first line");
    shape_ = *line;
    at_ = shape_.bytes;
  }

  [[nodiscard]] std::array<int64_t, 2> shape() const { return {shape_.rows, shape_.dims}; }

  void append_to(std::string& out, size_t bytes) override {
    const size_t row_bytes = shape_.dims * sizeof(float);
    for (const size_t end = out.size() + bytes; out.size() < end && row_ < shape_.rows; ++row_) {
      const std::string_view rest = hold(kLongestWord + row_bytes);
      const size_t blank = rest.substr(0, kLongestWord).find(' ');
      if (rest.size() < row_bytes + (blank == std::string_view::npos ? kLongestWord : blank + 1)) {
        refuse(path_, "is truncated: its word2vec header announces ", shape_.rows, " rows, and there are ", row_);
      }
      // A line end may follow the values. Inside a word, it shows that the last row was not where it seemed.
      const size_t start = rest.starts_with('\n') ? 1 : 0;
      if (blank == std::string_view::npos || rest.find_first_of(std::string_view("\n\0 ", 3), start) != blank) {
        refuse(path_, "row ", row_, " does not start with a word: this word2vec file is damaged, has a word with a ",
               "blank above that row, or does not hold float32");
      }
      words_.add(rest.substr(start, blank - start));
      out += rest.substr(blank + 1, row_bytes);
      at_ += blank + 1 + row_bytes;
    }
    if (row_ == shape_.rows && hold(kLongestWord).find_first_not_of("\r\n") != std::string_view::npos) {
      refuse(path_, "is longer than the ", shape_.rows, " rows that its word2vec header announces");
    }
  }

 private:
  static constexpr size_t kLongestWord = size_t{1} << 14;

  /// At least `bytes` of what follows, unless the file ends first.
  std::string_view hold(size_t bytes) {
    if (window_.size() - at_ < bytes) {
      window_.erase(0, std::exchange(at_, 0));
      source_->fill(window_, 16 * bytes);
    }
    return std::string_view(window_).substr(at_);
  }

  std::string path_;
  std::unique_ptr<Stream> source_;
  SpilledIds& words_;
  std::string window_;
  size_t at_ = 0;
  ShapeLine shape_;
  int64_t row_ = 0;
};

/// The text form has the same first line, but next to no control characters.
Match recognise_word2vec(const Probe& probe, const InputOptions& /*options*/) {
  std::string head;
  try {
    whole_stream(probe.file)->fill(head, Probe::kHeadBytes);
  } catch (const Error&) {
    return Match::none;  // The text reader names the damage.
  }
  const auto controls = std::ranges::count_if(head, [](unsigned char c) { return c < ' ' && std::isspace(c) == 0; });
  const bool is_binary = 100 * controls > std::ssize(head) && !(controls == 1 && head.ends_with('\x1a'));
  return is_binary && shape_line_of(head) ? Match::content : Match::none;
}

std::unique_ptr<Matrix> open_word2vec(const Probe& probe, const InputOptions& options) {
  MatrixInfo info = describe(probe, "word2vec");
  const auto words = std::make_shared<SpilledIds>("word", info.path, options.memory_budget);
  WordVectorStream values(probe.file, *words);
  set_shape(info, values.shape(), Role::rows);
  info.element = {Scalar::f32};
  info.layout = concat(starts_as_gzip(probe.head) ? "gzip, " : "", "rows that start with their word");
  info.files = {probe.file};
  info.ids = words;
  auto matrix = unpacked_matrix(std::move(info), values, Order::row_major, options);
  words->flush();
  return matrix;
}

}  // namespace

Format word2vec_format() { return {"word2vec", recognise_word2vec, open_word2vec, nullptr}; }

}  // namespace flashkmeans::io
