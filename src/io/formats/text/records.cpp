#include "io/formats/text/records.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "io/text.hpp"

namespace flashkmeans::io::text {
namespace {

constexpr size_t kWindowBytes = size_t{1} << 18;
constexpr size_t kLongestRecord = size_t{16} << 20;
constexpr size_t kMostCells = size_t{1} << 18;
constexpr size_t kSampleLines = 16;
constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool is_line_end(char c) { return c == '\n' || c == '\r'; }
/// DOS programs end a file with Ctrl-Z.
bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\x1a'; }

int64_t count_lines(std::string_view text) {
  return std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
}

/// "#N/A" and "#ff8800" are cells, so a comment needs a blank after its mark.
size_t comment_mark_length(std::string_view text, char mark) {
  if (mark != '#') return text.starts_with(mark) ? 1 : 0;
  if (text.starts_with("```")) return 3;
  if (text.starts_with("## ")) return 2;
  return text.starts_with('#') && (text.size() == 1 || text[1] == ' ' || is_line_end(text[1])) ? 1 : 0;
}

/// Cuts one record. It may run into the end of the text; the caller decides what that means.
class Splitter {
 public:
  Splitter(const Cursor& cursor, char separator)
      : text_(cursor.rest), is_whole_(cursor.is_whole), syntax_(cursor.syntax), separator_(separator) {}

  void split(Record& record) {
    if (text_.starts_with(kByteOrderMark)) at_ = kByteOrderMark.size();  // Joined files have one at each seam.
    skip_padding();
    record.is_comment = comment_mark_length(text_.substr(at_), syntax_.comment_mark) > 0;
    record.cells.clear();
    while (true) {
      skip_padding();
      if (separator_ == kBlanks && at_line_end()) break;
      const bool quoted = !record.is_comment && at_quote() && take_quoted(record);
      if (!quoted) take_plain(record);
      if (at_line_end()) break;
      if (separator_ != kBlanks) ++at_;
    }
    if (separator_ == kBlanks && syntax_.values_after_word > 0) join_word(record.cells, syntax_.values_after_word);
  }

  [[nodiscard]] size_t position() const { return at_; }
  [[nodiscard]] int64_t inner_lines() const { return inner_lines_; }

 private:
  [[nodiscard]] bool at_line_end() const { return at_ == text_.size() || is_line_end(text_[at_]); }
  [[nodiscard]] bool at_quote() const {
    return at_ < text_.size() && (text_[at_] == '"' || text_[at_] == syntax_.second_quote);
  }
  [[nodiscard]] bool separates(char c) const { return separator_ == kBlanks ? is_blank(c) : c == separator_; }

  void skip_padding() {
    while (at_ < text_.size() && is_blank(text_[at_]) && (separator_ == kBlanks || text_[at_] != separator_)) ++at_;
  }

  static void add(Record& record, std::string_view cell) {
    // Past the limit only the last cell is kept, so that the record still counts as too wide.
    if (record.cells.size() < kMostCells) {
      record.cells.push_back(trimmed(cell));
    } else if (!cell.empty()) {
      record.cells.back() = cell;
    }
  }

  static void join_word(std::vector<std::string_view>& cells, size_t values) {
    if (cells.size() <= values + 1) return;
    const auto last = cells.end() - static_cast<ptrdiff_t>(values) - 1;
    *last = {cells.front().begin(), last->end()};
    cells.erase(cells.begin(), last);
  }

  void take_plain(Record& record) {
    const size_t start = at_;
    while (!at_line_end() && !separates(text_[at_])) ++at_;
    add(record, text_.substr(start, at_ - start));
  }

  /// A quote that does not close at the end of a cell is an ordinary character, so a stray one swallows no rows.
  bool take_quoted(Record& record) {
    const size_t open = at_;
    const char quote = text_[open];
    // Word vectors have a lone quote among their words, so between blanks a cell ends with its line.
    const std::array ends = {quote, '\r', '\n'};
    const auto find = [&](size_t from) {
      return separator_ == kBlanks ? text_.find_first_of(ends.data(), from, ends.size()) : text_.find(quote, from);
    };
    const auto is_doubled = [&](size_t at) { return text_[at] == quote && text_.substr(at + 1).starts_with(quote); };
    size_t close = find(open + 1);
    while (close != kNowhere && is_doubled(close)) close = find(close + 2);
    if (close == kNowhere) {
      if (!is_whole_) at_ = text_.size();
      return !is_whole_;
    }
    if (text_[close] != quote) return false;
    at_ = close + 1;
    if (separator_ != kBlanks) skip_padding();
    if (!at_line_end() && !separates(text_[at_])) {
      at_ = open;
      return false;
    }
    const std::string_view cell = text_.substr(open + 1, close - open - 1);
    inner_lines_ += count_lines(cell);
    add(record, cell);
    return true;
  }

  std::string_view text_;
  bool is_whole_;
  Syntax syntax_;
  char separator_;
  size_t at_ = 0;
  int64_t inner_lines_ = 0;
};

}  // namespace

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

void drop_comment_mark(Record& record, char separator, char mark) {
  std::string_view& first = record.cells.front();
  first = trimmed(first.substr(first == "##" ? first.size() : comment_mark_length(first, mark)));
  if (first.empty() && separator == kBlanks) record.cells.erase(record.cells.begin());
}

size_t Record::filled_width() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

bool Cursor::next(char separator, Record& record) {
  if (rest.empty()) return false;
  Splitter splitter(*this, separator);
  splitter.split(record);
  const std::string_view end = rest.substr(splitter.position());
  constexpr std::string_view kLongestEnd = "\r\r\n";  // What Python's csv module writes on Windows.
  if (!is_whole && end.size() < kLongestEnd.size()) return false;
  const size_t end_length = end.starts_with(kLongestEnd) ? 3 : end.starts_with("\r\n") ? 2 : 1;
  rest = end.substr(std::min(end.size(), end_length));
  record.line = line;
  line += 1 + splitter.inner_lines();
  return true;
}

Encoding encoding_of(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("\xff\xfe\0\0"sv)) return Encoding::binary;
  if (head.starts_with("\xff\xfe")) return Encoding::utf16_little;
  if (head.starts_with("\xfe\xff")) return Encoding::utf16_big;
  const auto is_text = [](unsigned char c) { return c >= ' ' || c == '\t' || c == '\n' || c == '\r' || c == 0x1a; };
  head = head.substr(0, 512);
  // A stray control character in a cell of text is tolerated.
  if (20 * std::ranges::count_if(head, std::not_fn(is_text)) <= std::ssize(head)) return Encoding::bytes;
  for (const size_t low : {0U, 1U}) {
    bool latin = head.size() >= 2;
    for (size_t at = 0; latin && at + 1 < head.size(); at += 2)
      latin = is_text(head[at + low]) && head[at + 1 - low] == 0;
    if (latin) return low == 0 ? Encoding::utf16_little : Encoding::utf16_big;
  }
  return Encoding::binary;
}

TextReader::TextReader(const FilePtr& file) : path_(file->path()), stream_(whole_stream(file)) {
  stream_->fill(window_, kWindowBytes);
  const Encoding encoding = encoding_of(window_);
  if (encoding == Encoding::binary) {
    const bool gzipped = starts_as_gzip(file->read_some(0, 3));
    refuse(path_, gzipped ? "is gzipped but is not text; unpack it with `gunzip`"
                          : "is not text in UTF-8, UTF-16 or a one-byte code page");
  }
  if (encoding != Encoding::bytes) {
    stream_ = utf16_stream(std::move(stream_), std::exchange(window_, {}), encoding == Encoding::utf16_big, path_);
  }
  cursor_.is_whole = !stream_->fill(window_, kWindowBytes);
  cursor_.rest = window_;
  if (cursor_.rest.starts_with(kByteOrderMark)) cursor_.rest.remove_prefix(kByteOrderMark.size());
}

Cursor TextReader::sample() {
  if (!cursor_.is_whole) fill_window(kWindowBytes);
  while (!cursor_.is_whole && window_.size() < kLongestRecord && count_lines(window_) < int64_t{kSampleLines}) {
    fill_window(2 * window_.size());
  }
  return cursor_;
}

bool TextReader::next(char separator, Record& record) {
  while (!cursor_.next(separator, record)) {
    if (cursor_.is_whole) return false;
    read_more();
  }
  return true;
}

void TextReader::read_more() {
  if (cursor_.rest.size() >= kLongestRecord) {
    refuse(path_, "line ", cursor_.line, " is longer than 16 MiB, or has a quote that never closes");
  }
  fill_window(std::max(kWindowBytes, 2 * cursor_.rest.size()));
}

void TextReader::fill_window(size_t bytes) {
  window_.erase(0, window_.size() - cursor_.rest.size());
  cursor_.is_whole = !stream_->fill(window_, bytes);
  cursor_.rest = window_;
}

}  // namespace flashkmeans::io::text
