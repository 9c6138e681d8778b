// Lines of cells, by the rules of RFC 4180 loosened to what programs and people write.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/stream.hpp"

namespace flashkmeans::io::text {

/// As a separator, it stands for any run of blanks and tabs.
constexpr char kBlanks = ' ';

struct Record {
  int64_t line = 0;                     ///< Where it starts, from 1.
  bool is_comment = false;              ///< It starts with a comment's mark, which is part of its first cell.
  std::vector<std::string_view> cells;  ///< Without their quotes and the blanks around them.

  /// Cells up to the last that is not empty.
  [[nodiscard]] size_t filled_width() const;
};

struct Syntax {
  char comment_mark = '#';
  char second_quote = '"';
  /// Between blanks, all that precedes this many last cells is one cell: a word that may have spaces. 0: no such rule.
  size_t values_after_word = 0;
};

/// Where reading stands in a piece of text.
struct Cursor {
  std::string_view rest;
  bool is_whole = false;  ///< No more text follows `rest`.
  int64_t line = 1;
  Syntax syntax = {};

  /// Returns false, and stays where it is, unless `rest` holds a whole record.
  bool next(char separator, Record& record);
};

/// A file's text as UTF-8, whether it is gzipped or UTF-16, with a window that moves over it.
class TextReader {
 public:
  explicit TextReader(const FilePtr& file);

  void set_syntax(Syntax syntax) { cursor_.syntax = syntax; }
  /// The start of the text that `next` has not given yet. It lasts until `next` is called.
  Cursor sample();
  /// The cells last until the next call. Returns false at the end.
  bool next(char separator, Record& record);

 private:
  void read_more();
  void fill_window(size_t bytes);

  std::string path_;
  std::unique_ptr<Stream> stream_;
  std::string window_;
  Cursor cursor_;
};

enum class Encoding { bytes, utf16_little, utf16_big, binary };

/// UTF-8 and the one-byte code pages are all `bytes`, since they agree on digits and separators.
Encoding encoding_of(std::string_view head);

/// Removes the mark from a comment.
void drop_comment_mark(Record& record, char separator, char mark);

std::string_view trimmed(std::string_view text);

}  // namespace flashkmeans::io::text
