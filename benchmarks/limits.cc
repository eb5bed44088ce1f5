// This machine's read bandwidth and float32 multiply-add peak, on all cores. Prints JSON.
// It shares no code with the server's kernel, and takes the best of several ways to do each.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
typedef float Vector __attribute__((vector_size(kVectorBytes)));

constexpr size_t kBufferBytes = size_t{2} << 30;  // Far more than any cache.
constexpr size_t kHugePage = size_t{2} << 20;
constexpr int kRepeats = 5;
volatile float sink;

template <typename Work>
double BestSeconds(int threads, Work work) {
  double best = 1e30;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> pool;
    for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
    for (auto& thread : pool) thread.join();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::min(best, elapsed.count());
  }
  return best;
}

template <int kCount>
void Keep(const Vector (&sums)[kCount]) {
  Vector total = {};
  for (const Vector& sum : sums) total += sum;
  for (size_t lane = 0; lane < sizeof total / sizeof(float); ++lane) sink = total[lane];
}

template <int kStreams, int kPrefetchBytes>
double ReadBytesPerSecond(const Vector* buffer, int threads) {
  const size_t length = kBufferBytes / sizeof(Vector) / threads / kStreams;
  const double seconds = BestSeconds(threads, [=](int thread) {
    const Vector* part = buffer + thread * kStreams * length;
    Vector sums[kStreams] = {};
    for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 16
      for (int stream = 0; stream < kStreams; ++stream) {
        const Vector* at = part + stream * length + i;
        if (kPrefetchBytes) __builtin_prefetch(at + kPrefetchBytes / sizeof(Vector));
        sums[stream] += *at;
      }
    }
    Keep(sums);
  });
  return length * kStreams * threads * sizeof(Vector) / seconds;
}

template <int kChains>
double FlopsPerSecond(int threads) {
  constexpr long kSteps = 20'000'000;
  const double seconds = BestSeconds(threads, [](int) {
    const Vector scale = Vector{} + (sink * 0 + 0.5f), shift = scale + 1;
    Vector sums[kChains];
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = shift + float(chain);
    for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
      for (int chain = 0; chain < kChains; ++chain) sums[chain] = sums[chain] * scale + shift;
    }
    Keep(sums);
  });
  return 2.0 * kSteps * kChains * (kVectorBytes / sizeof(float)) * threads / seconds;
}

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : std::thread::hardware_concurrency();
  auto* buffer = static_cast<Vector*>(std::aligned_alloc(kHugePage, kBufferBytes));
#ifdef MADV_HUGEPAGE
  madvise(buffer, kBufferBytes, MADV_HUGEPAGE);
#endif
  std::memset(buffer, 0x3c, kBufferBytes);  // Ordinary floats, on pages that really exist.

  const double bandwidth = std::max({
      ReadBytesPerSecond<1, 0>(buffer, threads),
      ReadBytesPerSecond<4, 0>(buffer, threads),
      ReadBytesPerSecond<8, 0>(buffer, threads),
      ReadBytesPerSecond<2, 2048>(buffer, threads),
      ReadBytesPerSecond<4, 2048>(buffer, threads),
      ReadBytesPerSecond<8, 1024>(buffer, threads),
  });
  const double peak = std::max(FlopsPerSecond<12>(threads), FlopsPerSecond<24>(threads));
  std::printf("{\"bytes_per_second\": %.0f, \"flops_per_second\": %.0f}\n", bandwidth, peak);
}
