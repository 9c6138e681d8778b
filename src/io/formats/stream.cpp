#include "io/formats/stream.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "io/decoder.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 18;

class RangeStream final : public Stream {
 public:
  RangeStream(FilePtr file, int64_t offset, int64_t bytes) : file_(std::move(file)), offset_(offset), left_(bytes) {
    file_->require(offset, bytes);
  }

  void append_to(std::string& out, size_t bytes) override {
    const int64_t count = std::min(left_, static_cast<int64_t>(bytes));
    if (count == 0) return;
    const size_t had = out.size();
    out.resize(had + static_cast<size_t>(count));
    file_->read(offset_, count, &out[had]);
    offset_ += count;
    left_ -= count;
  }

 private:
  FilePtr file_;
  int64_t offset_;
  int64_t left_;
};

class InflateStream final : public Stream {
 public:
  InflateStream(std::unique_ptr<Stream> source, Packing packing, std::string path)
      : source_(std::move(source)), gzip_(packing == Packing::gzip), path_(std::move(path)) {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&zlib_, gzip_ ? MAX_WBITS + kGzipWrapper : -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  InflateStream(const InflateStream&) = delete;
  InflateStream& operator=(const InflateStream&) = delete;
  ~InflateStream() override { inflateEnd(&zlib_); }

  void append_to(std::string& out, size_t bytes) override {
    const size_t had = out.size();
    const size_t room = std::min(bytes, kPieceBytes);
    out.resize(had + room);
    zlib_.next_out = reinterpret_cast<Bytef*>(&out[had]);
    zlib_.avail_out = static_cast<uInt>(room);
    while (zlib_.avail_out > 0 && (!member_ended_ || start_next_member())) {
      const bool has_input = refill();
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      member_ended_ = status == Z_STREAM_END;
      if (status == Z_BUF_ERROR && !has_input) refuse(path_, "is truncated: its compressed data ends early");
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      if (status != Z_OK && !member_ended_) {
        refuse(path_, "its compressed data is damaged (", zlib_.msg != nullptr ? zlib_.msg : "no cause given", ")");
      }
    }
    out.resize(out.size() - zlib_.avail_out);
  }

 private:
  bool refill() {
    if (zlib_.avail_in > 0) return true;
    input_.clear();
    source_->append_to(input_, kPieceBytes);
    zlib_.next_in = reinterpret_cast<const Bytef*>(input_.data());
    zlib_.avail_in = static_cast<uInt>(input_.size());
    return !input_.empty();
  }

  /// bgzip and `cat a.gz b.gz` make files of several members, and tapes pad them with zeros.
  bool start_next_member() {
    for (; gzip_ && refill(); ++zlib_.next_in, --zlib_.avail_in) {
      if (*zlib_.next_in != 0) return inflateReset(&zlib_) == Z_OK;
    }
    return false;
  }

  std::unique_ptr<Stream> source_;
  bool gzip_;
  std::string path_;
  std::string input_;
  z_stream zlib_ = {};
  bool member_ended_ = false;
};

class CheckedStream final : public Stream {
 public:
  CheckedStream(std::unique_ptr<Stream> source, uint32_t checksum, std::string path)
      : source_(std::move(source)), expected_(checksum), path_(std::move(path)) {}

  void append_to(std::string& out, size_t bytes) override {
    const size_t had = out.size();
    source_->append_to(out, bytes);
    found_ = crc32_z(found_, reinterpret_cast<const Bytef*>(out.data()) + had, out.size() - had);
    if (out.size() == had && found_ != expected_) refuse(path_, "is damaged: its checksum does not match");
  }

 private:
  std::unique_ptr<Stream> source_;
  uLong expected_;
  uLong found_ = 0;
  std::string path_;
};

class Utf16Stream final : public Stream {
 public:
  Utf16Stream(std::unique_ptr<Stream> source, std::string start, bool big_endian, std::string path)
      : source_(std::move(source)),
        pending_(std::move(start)),
        decoder_(big_endian ? "UTF-16BE" : "UTF-16LE", sizeof(char16_t)),
        path_(std::move(path)) {}

  void append_to(std::string& out, size_t bytes) override {
    const bool more = source_->fill(pending_, std::max(bytes, 2 * sizeof(char16_t)));
    pending_.erase(0, decoder_.decode(pending_, out));
    if (!more && !pending_.empty()) refuse(path_, "is truncated: its UTF-16 text ends inside a character");
  }

 private:
  std::unique_ptr<Stream> source_;
  std::string pending_;
  TextDecoder decoder_;
  std::string path_;
};

}  // namespace

bool Stream::fill(std::string& out, size_t size) {
  while (out.size() < size) {
    const size_t had = out.size();
    append_to(out, std::min(size - had, kPieceBytes));
    if (out.size() == had) return false;
  }
  return true;
}

std::unique_ptr<Stream> file_stream(FilePtr file, int64_t offset, int64_t bytes, Packing packing) {
  std::string path = file->path();
  auto range = std::make_unique<RangeStream>(std::move(file), offset, bytes);
  if (packing == Packing::none) return range;
  return std::make_unique<InflateStream>(std::move(range), packing, std::move(path));
}

std::unique_ptr<Stream> whole_stream(const FilePtr& file) {
  return file_stream(file, 0, file->size(), starts_as_gzip(file->read_some(0, 3)) ? Packing::gzip : Packing::none);
}

std::unique_ptr<Stream> checked_stream(std::unique_ptr<Stream> source, uint32_t checksum, std::string path) {
  return std::make_unique<CheckedStream>(std::move(source), checksum, std::move(path));
}

std::unique_ptr<Stream> utf16_stream(std::unique_ptr<Stream> source, std::string start, bool big_endian,
                                     std::string path) {
  return std::make_unique<Utf16Stream>(std::move(source), std::move(start), big_endian, std::move(path));
}

}  // namespace flashkmeans::io
