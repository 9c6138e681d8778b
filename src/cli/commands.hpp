// One function for each command. Failures are exceptions.
#pragma once

#include "cli/arguments.hpp"
#include "cli/console.hpp"

namespace flashkmeans::cli {

class Ranks;

/// `fit` and `assign`.
void run_clustering(const Arguments& arguments, Ranks& ranks, Console& console);
void run_quantize(const Arguments& arguments, Ranks& ranks, Console& console);
void run_info(const Arguments& arguments, Console& console);
void run_generate(const Arguments& arguments, Console& console);
void run_report(const Arguments& arguments, const Console& console);
void run_export(const Arguments& arguments, const Console& console);
void run_completion(const Console& console);

}  // namespace flashkmeans::cli
