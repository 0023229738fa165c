// tiletune-worker DEVICE PARENT: runs trials for the process that started it.
// tiletune-worker compile PARENT: compiles one program for it.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>
#include <vector>

#include "tuner/basics/errors.h"
#include "tuner/basics/subprocess.h"
#include "tuner/basics/worker_program.h"
#include "tuner/codec/codec.h"
#include "tuner/compile/remote_compile.h"
#include "tuner/cuda/cuda_device.h"
#include "tuner/cuda/cupti_timer.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/emulator/emulator.h"
#include "tuner/trial/trial_runner.h"
#include "tuner/worker/channel.h"

namespace tiletune::detail {
namespace {

// Long enough for a program's first calls to share one worker. It holds about 0.5 GiB of the GPU.
constexpr int idle_milliseconds = 10000;

/// Closes the files that our parent left open, apart from the standard streams and our socket.
/// glibc has `closefrom` only from 2.34, and the wheels run on 2.28.
void close_inherited_files() {
  std::vector<int> files;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    files.push_back(std::stoi(entry.path().filename()));
  for (const int file : files)
    if (file > worker_socket) close(file);
}

/// On a thread of its own, since a candidate may never return. PR_SET_PDEATHSIG would not do: it
/// fires when the thread that started us ends.
void leave_with(pid_t parent) {
  std::thread([parent] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    _exit(0);
  }).detach();
}

/// Answers `compile_in_worker`. An empty answer says that this NVRTC is not the one asked for.
void serve_compilation() {
  const auto request = decode<CompileRequest>(contents_of(worker_socket));
  const cuda::Nvrtc compiler(request.architecture);
  const Program program{request.source, request.text, request.entries};
  const bool is_same = compiler.name() == request.compiler;
  if (!replace_contents(worker_socket,
                        is_same ? encode(compiler.compile(program, [] { return false; })) : "")) {
    fail("cannot write the result of a compilation");
  }
}

Verdict verdict_on(const Error& error) {
  const bool no_memory = dynamic_cast<const OutOfMemory*>(&error) != nullptr;
  return {no_memory ? status::no_memory : status::does_not_launch, error.what()};
}

class Server {
 public:
  explicit Server(const std::string& address) {
    try {
      const bool emulated = address == emulator::address;
      device_ = emulated ? emulator::open_device() : cuda::open_device(address);
      device_->enter();
      if (!emulated) timer_ = cuda::make_cupti_timer(*device_);
      if (!timer_) timer_ = device_->make_timer();
    } catch (const Error& error) {
      failure_ = verdict_on(error);
    }
  }

  void run() {
    while (runner_ || wait_for_message(worker_socket, idle_milliseconds)) {
      const std::optional<std::string> message = receive_message(worker_socket);
      if (!message || !send_message(worker_socket, encode(serve(decode<TrialRequest>(*message)))))
        return;
      if (failure_) return;
    }
  }

 private:
  TrialReply serve(const TrialRequest& request) {
    if (request.kind != TrialRequest::Kind::open && request.kind != TrialRequest::Kind::close)
      return runner_->serve(request);
    runner_.reset();
    snapshot_.reset();
    return request.kind == TrialRequest::Kind::open ? open(request) : TrialReply{};
  }

  TrialReply open(const TrialRequest& request) {
    if (failure_) return {*failure_};
    try {
      snapshot_ =
          request.snapshot.empty() ? make_stand_in(request) : device_->map(request.snapshot);
      runner_ = std::make_unique<TrialRunner>(*device_, *timer_, request.setup,
                                              static_cast<const std::byte*>(snapshot_.get()));
      return {.timer = timer_->name()};
    } catch (const Error& error) {
      snapshot_.reset();
      return {verdict_on(error)};
    }
  }

  std::shared_ptr<void> make_stand_in(const TrialRequest& request) {
    const auto buffer = std::make_shared<Buffer>(
        Arena(request.setup.arguments)
            .make_stand_in(*device_, request.samples, device_->trial_stream()));
    return {buffer, buffer->data()};
  }

  std::optional<Verdict> failure_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Timer> timer_;
  std::shared_ptr<void> snapshot_;
  std::unique_ptr<TrialRunner> runner_;
};

}  // namespace
}  // namespace tiletune::detail

int main(int argc, char** argv) try {
  using namespace tiletune::detail;
  if (argc == 2 && std::string_view(argv[1]) == "--version") {
    std::printf("%s with CUPTI %u\n", TILETUNE_VERSION, cuda::cupti_version());
    return 0;
  }
  if (argc != 3) {
    std::fputs("tiletune-worker is started by the tiletune library, not by hand.\n", stderr);
    return 2;
  }
  close_inherited_files();
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);  // A candidate's crash is an everyday verdict.
  std::signal(SIGTTOU, SIG_IGN);     // Our process group is in the terminal's background.
  leave_with(std::stoi(argv[2]));
  if (std::string_view(argv[1]) == compile_command) {
    serve_compilation();
    _exit(0);
  }
  Server server(argv[1]);
  server.run();
  _exit(0);  // The system tears a context down faster than the driver does.
} catch (const std::exception& error) {
  std::fprintf(stderr, "tiletune-worker: %s\n", error.what());
  return 1;
}
