// Binds the table of flags to CLI11.
#include <CLI/CLI.hpp>

#include "cli/flags.hpp"
#include "cli/values.hpp"

namespace flashkmeans::cli {
namespace {

constexpr const char* kOverview = R"(Exact k-means on tensor cores, for files of any size.

Usage: flashkmeans COMMAND [FLAGS]
       flashkmeans COMMAND --help
       flashkmeans --version
)";

constexpr const char* kFirstSteps = R"(
Examples:
  flashkmeans generate -o blobs.h5 --rows 1e6 --dims 128 --clusters 1000
  flashkmeans fit blobs.h5 -k 1000 -o result.h5
  flashkmeans report result.h5 -o report.html
)";

std::string help_line(const std::string& term, const std::string& meaning, size_t width) {
  const std::string gap =
      term.size() + 2 <= width ? std::string(width - term.size(), ' ') : concat("\n", std::string(width + 2, ' '));
  return concat("  ", term, gap, meaning, "\n");
}

std::string overview(const std::vector<CommandSpec>& specs) {
  std::string text = concat(kOverview, "\nCommands:\n");
  for (const CommandSpec& spec : specs) text += help_line(spec.name, spec.summary, 12);
  return text + kFirstSteps;
}

const char* operand_text(Operands operands) {
  switch (operands) {
    case Operands::inputs: return " INPUT...";
    case Operands::optional_inputs: return " [INPUT...]";
    case Operands::one_result: return " RESULT";
    case Operands::none: break;
  }
  return "";
}

std::string help(const CommandSpec& spec) {
  std::string text = concat(spec.summary, ".\n\nUsage: flashkmeans ", spec.name, operand_text(spec.operands),
                            spec.groups.empty() ? "\n" : " [FLAGS]\n");
  for (const FlagGroup& group : spec.groups) {
    text += concat("\n", group.title, ":\n");
    for (const Flag& flag : group.flags) {
      text += help_line(concat(joined(split(flag.names, ','), ", "), " ", flag.value), flag.help, 30);
    }
  }
  return concat(text, "\nExamples:\n  ", joined(spec.examples, "\n  "), "\n");
}

[[noreturn]] void refuse_unknown(const char* what, const std::string& word, std::span<const std::string> known,
                                 const std::string& help_command) {
  const std::string nearest = nearest_word(word, known);
  if (!nearest.empty()) misuse("unknown ", what, " ", word, "; did you mean ", nearest, "?");
  misuse("unknown ", what, " ", word, "; see `", help_command, "`");
}

const CommandSpec& find_command(const std::vector<CommandSpec>& specs, const std::string& word) {
  std::vector<std::string> known = {"--help", "--version"};
  for (const CommandSpec& spec : specs) {
    if (spec.name == word) return spec;
    known.push_back(spec.name);
  }
  refuse_unknown("command", word, known, "flashkmeans --help");
}

void apply(const Flag& flag, const std::string& name, const std::string& value) {
  try {
    flag.apply(value);
  } catch (const Error& expected) {
    misuse(name, " takes ", expected.what(), ", not '", value, "'");
  }
}

void check_operands(const CommandSpec& spec, const std::vector<std::string>& operands) {
  const bool needs_one = spec.operands == Operands::inputs || spec.operands == Operands::one_result;
  if (needs_one && operands.empty()) misuse(spec.name, " needs a file, as in `", spec.examples.front(), "`");
  const size_t most = spec.operands == Operands::one_result ? 1 : 0;
  if ((spec.operands == Operands::none || spec.operands == Operands::one_result) && operands.size() > most) {
    misuse("unexpected argument '", operands[most], "'; see `flashkmeans ", spec.name, " --help`");
  }
}

/// What flags mean for each other.
void settle_implications(Arguments& arguments) {
  const Method& method = arguments.method;
  if (method.minibatch.epochs > 0 && !method.is_minibatch) misuse("--epochs needs --method minibatch");
  if (method.is_minibatch) {
    arguments.options.max_iter = method.minibatch.max_iter;
    arguments.options.init = Init::random;
  }
  const bool labels = arguments.options.relabel;
  if (!labels && arguments.nearest > 0) misuse("--nearest needs the last pass, which --no-labels skips");
  if (const SizeLimit& limit = arguments.limit; limit.max_size > 0 || limit.balance > 0) {
    if (limit.max_size > 0 && limit.balance > 0) misuse("give either --max-size or --balance, not both");
    if (!labels) misuse("a size limit is met in the last pass, which --no-labels skips");
    if (!arguments.weights.path.empty()) misuse("a size limit counts rows, and takes no --weights");
    if (arguments.by_prices) misuse("--prices labels each row by itself, so it takes no --max-size or --balance");
  }
  Exports of_rows = arguments.exports;
  of_rows.centroids.clear();
  if (!labels && (arguments.distances || arguments.lists || !of_rows.paths().empty())) {
    misuse("--no-labels leaves only the centroids, so there are no labels, distances or lists to keep or export");
  }
  // The preview is of labelled rows, in a result that is kept.
  if (!labels || (arguments.command == Command::assign && arguments.output.empty())) arguments.preview_rows = 0;
}

/// `argv` starts at the command's name.
void parse_flags(const CommandSpec& spec, int argc, const char* const* argv, Arguments& arguments) {
  CLI::App app;
  app.allow_extras();
  app.add_option("inputs", arguments.inputs);
  std::vector<std::pair<const Flag*, const CLI::Option*>> options;
  for (const FlagGroup& group : spec.groups) {
    for (const Flag& flag : group.flags) {
      CLI::Option* option = flag.value.empty() ? app.add_flag(flag.names)->disable_flag_override()
                                               : app.add_option(flag.names)->type_name("value");
      options.emplace_back(&flag, option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast));
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    arguments.answer = help(spec);
    return;
  } catch (const CLI::ParseError& error) {
    misuse(error.what());
  }

  for (const std::string& extra : app.remaining()) {
    if (extra == "--") continue;
    refuse_unknown("flag", split(extra, '=').front(), spec.flag_names(), concat("flashkmeans ", spec.name, " --help"));
  }
  for (const auto& [flag, option] : options) {
    if (option->count() > 0) apply(*flag, split(flag->names, ',').front(), option->results().back());
  }
  check_operands(spec, arguments.inputs);
  for (const auto& [flag, option] : options) {
    if (flag->required && option->count() == 0)
      misuse(spec.name, " needs ", split(flag->names, ',').front(), " ", flag->value);
  }
  arguments.command = spec.command;
  settle_implications(arguments);
}

}  // namespace

Arguments parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  const std::vector<CommandSpec> specs = command_specs(arguments);
  const std::string first = argc > 1 ? argv[1] : "";
  if (argc < 2) {
    misuse("no command was given\n\n", overview(specs));
  } else if (first == "--version" || first == "-V") {
    arguments.answer = concat("flashkmeans ", version(), "\n");
  } else if (first == "--help" || first == "-h" || first == "help") {
    arguments.answer = argc > 2 ? help(find_command(specs, argv[2])) : overview(specs);
  } else {
    parse_flags(find_command(specs, first), argc - 1, argv + 1, arguments);
  }
  arguments.command_line = "flashkmeans";
  for (int index = 1; index < argc; ++index) arguments.command_line += concat(" ", shell_word(argv[index]));
  return arguments;
}

}  // namespace flashkmeans::cli
