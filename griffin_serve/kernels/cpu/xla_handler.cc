// The one entry point that XLA calls. native.py is its other half.

#include "call.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

griffin::Buffer View(const ffi::AnyBuffer& buffer) {
  const auto shape = buffer.dimensions();
  return {
      buffer.untyped_data(), ffi::ByteWidth(buffer.element_type()), {shape.begin(), shape.end()}};
}

ffi::Error Handle(ffi::ThreadPool pool, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                  std::string_view kernel, std::string_view instruction_set,
                  ffi::Span<const int64_t> settings) {
  griffin::Call call;
  for (size_t i = 0; i < inputs.size(); ++i) call.inputs.Add(View(*inputs.get<ffi::AnyBuffer>(i)));
  for (size_t i = 0; i < outputs.size(); ++i) {
    call.outputs.Add(View(**outputs.get<ffi::AnyBuffer>(i)));
  }
  call.settings.assign(settings.begin(), settings.end());
  call.threads = {pool.num_threads(),
                  [&](std::function<void()> job) { pool.Schedule(std::move(job)); }};
  try {
    griffin::RunKernel(kernel, instruction_set, call);
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(error.what());
  }
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(GriffinKernel, Handle,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("kernel")
                                  .Attr<std::string_view>("instruction_set")
                                  .Attr<ffi::Span<const int64_t>>("settings"));

// The name of the instruction set of this rank, or null past the last.
extern "C" const char* griffin_instruction_set(int rank) {
  const auto& sets = griffin::InstructionSets();
  return rank < static_cast<int>(sets.size()) ? sets[rank].name : nullptr;
}

#pragma GCC visibility pop
