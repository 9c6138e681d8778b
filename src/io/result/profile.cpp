#include "io/result/profile.hpp"

#include <algorithm>

#include "io/input.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {

void add_ids(Profile& profile, const Input& input) {
  constexpr size_t kLongestId = 256;
  if (!input.has_ids()) return;
  std::vector<ExampleRow*> examples;
  for (auto* table : {&profile.typical, &profile.outlying}) {
    for (ExampleRow& example : *table) examples.push_back(&example);
  }
  std::ranges::sort(examples, {}, &ExampleRow::row);
  std::vector<int64_t> rows(examples.size());
  std::ranges::transform(examples, rows.begin(), &ExampleRow::row);
  const std::vector<std::string> ids = input.id_texts(rows);
  for (size_t index = 0; index < ids.size(); ++index) examples[index]->id = printable(ids[index], kLongestId);
}

}  // namespace flashkmeans::io
