#include "tuner/emulator/emulator.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <ctime>
#include <utility>

#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"
#include "tuner/emulator/host_compiler.h"
#include "tuner/emulator/scheduler.h"

namespace tiletune::detail::emulator {
namespace {

constinit std::atomic<std::size_t> emulated_free_bytes = SIZE_MAX;

/// A path by which any of the user's processes, a debugger included, can open one of our files.
std::string path_of(int file) { return fmt::format("/proc/{}/fd/{}", getpid(), file); }

/// The caller owns the file.
int memory_file(const void* data, std::size_t bytes) {
  const int file = memfd_create("tiletune", MFD_CLOEXEC);
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t written = write(file, static_cast<const char*>(data) + done, bytes - done);
    if (written <= 0) {
      const std::string cause = std::strerror(errno);
      close(file);
      throw OutOfMemory("cannot make a file in memory: " + cause);
    }
    done += written;
  }
  return file;
}

class SharedLibrary final : public Module {
 public:
  // The file stays open, so that sanitizers and debuggers can read its symbols.
  explicit SharedLibrary(const std::string& image)
      : handle_(dlopen(path_of(memory_file(image.data(), image.size())).c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) fail("cannot load a binary: {}", dlerror());
  }

  void* function(const std::string& symbol, const Geometry&) override {
    void* const function = dlsym(handle_, symbol.c_str());
    if (function == nullptr) fail("cannot load a kernel: {}", dlerror());
    return function;
  }

  std::span<std::byte> variable(const char* symbol) override {
    void* const data = dlsym(handle_, symbol);
    Dl_info info{};
    void* entry = nullptr;
    if (data == nullptr || dladdr1(data, &info, &entry, RTLD_DL_SYMENT) == 0 || entry == nullptr)
      return {};
    return {static_cast<std::byte*>(data), static_cast<const ElfW(Sym)*>(entry)->st_size};
  }

 private:
  void* handle_;
};

/// Counts only this thread's own time, so that a busy machine does not choose the winner.
class HostTimer final : public Timer {
 public:
  std::string name() const override { return "the host's clock"; }

  std::vector<double> time(StreamHandle, int runs, const Step& set_up, const Step& work) override {
    std::vector<double> times;
    for (int run = 0; run < runs; ++run) {
      set_up(run);
      const double start = microseconds();
      work(run);
      times.push_back(microseconds() - start);
    }
    return times;
  }

  std::optional<double> take_busy_seconds() override { return 0; }

 private:
  static double microseconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
  }
};

class ImmediateCopy final : public DeferredCopy {
 public:
  explicit ImmediateCopy(std::span<const std::span<std::byte>> pieces) {
    for (const std::span<std::byte> piece : pieces)
      pieces_.emplace_back(
          std::string_view(reinterpret_cast<const char*>(piece.data()), piece.size()));
  }

  std::optional<std::vector<std::string>> try_read() override { return pieces_; }

 private:
  std::vector<std::string> pieces_;
};

class Emulator final : public Device {
 public:
  int ordinal() const override { return 0; }
  const Gpu& gpu() const override { return gpu_; }
  const Compiler& compiler() const override { return compiler_; }
  std::string address() const override { return std::string(emulator::address); }

  bool enter() override { return false; }
  void leave() noexcept override {}
  void swap_capture_mode(std::optional<int>&) noexcept override {}
  bool is_capturing(StreamHandle) override { return false; }

  void launch(void* function, const Geometry& geometry, void** parameters, StreamHandle) override {
    run_grid(reinterpret_cast<tiletune::emulator::Entry>(function), geometry, parameters);
  }

  EncodedMap encode(const MapFields& fields) override {
    EncodedMap map{};
    std::memcpy(&map, &fields, sizeof(fields));
    return map;
  }

  void* allocate(std::size_t bytes, int, StreamHandle) override { return allocate_memory(bytes); }
  void release(void* block, std::size_t, int, StreamHandle) noexcept override {
    free_memory(block);
  }

  // Exact sizes from the heap, so that AddressSanitizer sees an overrun of one byte.
  void* allocate_memory(std::size_t bytes) override {
    void* memory = nullptr;
    if (bytes > free_bytes() || posix_memalign(&memory, allocation_alignment, bytes) != 0) {
      throw OutOfMemory(fmt::format("cannot allocate {} bytes: out of memory", bytes));
    }
    return memory;
  }

  void free_memory(void* memory) noexcept override { std::free(memory); }
  std::size_t free_bytes() override { return emulated_free_bytes; }
  void* allocate_mapped(std::size_t bytes) override { return allocate_memory(bytes); }
  bool can_reach(const void* memory) override { return memory != nullptr; }

  // Heap memory cannot be shared, so the worker gets a copy. One tuning runs at a time.
  std::string share(const Buffer& buffer) override {
    if (shared_file_ >= 0) close(std::exchange(shared_file_, -1));
    shared_file_ = memory_file(buffer.data(), buffer.size());
    return path_of(shared_file_);
  }

  std::shared_ptr<void> map(const std::string& handle) override {
    const int file = open(handle.c_str(), O_RDONLY | O_CLOEXEC);
    const Finally close_file([&] { close(file); });
    const off_t bytes = lseek(file, 0, SEEK_END);
    void* const memory = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) fail("cannot map {}", handle);
    return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
  }

  void copy(void* to, const void* from, std::size_t bytes, StreamHandle) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void fill(void* to, unsigned char byte, std::size_t bytes, StreamHandle) override {
    if (bytes > 0) std::memset(to, byte, bytes);
  }
  std::unique_ptr<DeferredCopy> copy_aside(std::span<const std::span<std::byte>> pieces,
                                           StreamHandle) override {
    return std::make_unique<ImmediateCopy>(pieces);
  }
  void synchronize(StreamHandle) override {}
  void synchronize_all() override {}

  StreamHandle trial_stream() override { return nullptr; }
  std::unique_ptr<Timer> make_timer() override { return std::make_unique<HostTimer>(); }

 private:
  std::unique_ptr<Module> load(const std::string& image) override {
    return std::make_unique<SharedLibrary>(image);
  }

  // As much shared memory as the smallest GPUs from sm_80 on.
  Gpu gpu_{.name = "emulator", .sm_count = 1, .shared_bytes = 101376, .cluster_blocks = 8};
  HostCompiler compiler_;
  int shared_file_ = -1;
};

}  // namespace

std::unique_ptr<Device> open_device() { return std::make_unique<Emulator>(); }

void set_free_bytes(std::size_t bytes) { emulated_free_bytes = bytes; }

}  // namespace tiletune::detail::emulator
