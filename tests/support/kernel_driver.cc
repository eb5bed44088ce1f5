// Runs one kernel call outside XLA, so that an emulator or a sanitiser can watch it.
// With no arguments it lists its instruction sets. kernel_versions.py writes the input.

#include <cstdio>

#include "call.h"

namespace {

int64_t ReadNumber() {
  int64_t number;
  griffin::Require(std::fread(&number, sizeof number, 1, stdin) == 1);
  return number;
}

std::vector<int64_t> ReadNumbers() {
  std::vector<int64_t> numbers(ReadNumber());
  for (int64_t& number : numbers) number = ReadNumber();
  return numbers;
}

// Each array is an allocation of its exact size, so that a read past its end is caught.
std::vector<std::vector<char>> ReadArrays(griffin::Buffers& buffers) {
  std::vector<std::vector<char>> arrays(ReadNumber());
  for (auto& bytes : arrays) {
    const size_t item_bytes = ReadNumber();
    const auto shape = ReadNumbers();
    bytes.resize(ReadNumber());
    griffin::Require(std::fread(bytes.data(), 1, bytes.size(), stdin) == bytes.size());
    buffers.Add({bytes.data(), item_bytes, shape});
  }
  return arrays;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) {
    for (const auto& set : griffin::InstructionSets()) std::puts(set.name);
    return 0;
  }
  griffin::Call call;
  call.settings = ReadNumbers();
  const auto inputs = ReadArrays(call.inputs), outputs = ReadArrays(call.outputs);
  std::vector<std::thread> helpers;
  call.threads = {3, [&](std::function<void()> job) { helpers.emplace_back(std::move(job)); }};
  griffin::RunKernel(argv[1], argv[2], call);
  for (auto& helper : helpers) helper.join();
  for (const auto& bytes : outputs) std::fwrite(bytes.data(), 1, bytes.size(), stdout);
}
