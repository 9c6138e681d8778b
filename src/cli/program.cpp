#include "cli/program.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <new>

#include "cli/commands.hpp"
#include "cli/interrupts.hpp"
#include "cli/ranks.hpp"

namespace flashkmeans::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

/// A file that is opened later would get the number of a closed stream, and with it all that is printed.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

Arguments parse(int argc, const char* const* argv, Ranks& ranks) {
  try {
    return parse_arguments(argc, argv);
  } catch (const Error&) {
    try {
      ranks.join();           // So that the mistake is reported once.
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the mistake matters more.
    }
    throw;
  }
}

void dispatch(const Arguments& arguments, Ranks& ranks, Console& console) {
  if (arguments.quiet) console.set_voice(Console::Voice::quiet);
  switch (arguments.command) {
    case Command::none: return console.answer(arguments.answer);
    case Command::fit:
    case Command::assign:
    case Command::quantize:
      if (Ranks::launcher_rank() != 0) console.set_voice(Console::Voice::silent);
      ranks.join();
      return (arguments.command == Command::quantize ? run_quantize : run_clustering)(arguments, ranks, console);
    case Command::info: return run_info(arguments, console);
    case Command::generate: return run_generate(arguments, console);
    case Command::report: return run_report(arguments, console);
    case Command::export_result: return run_export(arguments, console);
    case Command::completion: return run_completion(console);
  }
}

}  // namespace

int run(int argc, const char* const* argv) {
  fill_closed_streams();
  Console console;
  Ranks ranks;
  const Interrupts interrupts(console);
  try {
    dispatch(parse(argc, argv, ranks), ranks, console);
    return 0;
  } catch (const PeerFailure& failure) {
    return failure.status;
  } catch (const Error& error) {
    const bool knows_cause = error.code() != ErrorCode::peer_failed && error.code() != ErrorCode::cancelled;
    return ranks.fail(error.code() == ErrorCode::invalid_argument ? kWrongUsage : kFailed, error.what(), knows_cause,
                      console);
  } catch (const std::bad_alloc&) {
    return ranks.fail(kFailed, "out of memory; give a smaller --host-memory", true, console);
  } catch (const std::exception& error) {
    return ranks.fail(kFailed, error.what(), true, console);
  }
}

}  // namespace flashkmeans::cli
