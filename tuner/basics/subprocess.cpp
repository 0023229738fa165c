#include "tuner/basics/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"

namespace tiletune::detail {

pid_t spawn(const std::vector<std::string>& command,
            const std::vector<std::pair<int, int>>& descriptors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Finally free_actions([&] { posix_spawn_file_actions_destroy(&actions); });
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // Each descriptor goes by way of standard input, since glibc 2.28 leaves one that is duplicated
  // onto its own number marked close-on-exec.
  for (const auto& [ours, theirs] : descriptors) {
    posix_spawn_file_actions_adddup2(&actions, ours, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, theirs);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const Finally free_attributes([&] { posix_spawnattr_destroy(&attributes); });
  // The threads that tune in the background block every signal, and a child must not inherit that.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  pid_t child = 0;
  if (const int error =
          posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ)) {
    throw Unavailable(fmt::format("cannot start {}: {}", command[0], std::strerror(error)));
  }
  return child;
}

int wait_for(pid_t child) {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status;
}

std::optional<int> wait_for(pid_t child, const std::function<bool()>& cancel) {
  int status = -1;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (cancel()) {
      kill(-child, SIGKILL);
      wait_for(child);
      return std::nullopt;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return status;
}

std::string contents_of(int file) {
  std::string text(std::max<off_t>(lseek(file, 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), 0), 0));
  return text;
}

bool replace_contents(int file, const std::string& bytes) {
  return ftruncate(file, 0) == 0 &&
         pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes);
}

std::string run(const std::vector<std::string>& command, const std::function<bool()>& cancel) {
  // A file, not a pipe, whose end would wait for every fork that inherited it.
  const int output = memfd_create("tiletune-output", MFD_CLOEXEC);
  const Finally close_output([&] { close(output); });
  const pid_t child = spawn(command, {{output, STDOUT_FILENO}, {output, STDERR_FILENO}});
  cancel ? wait_for(child, cancel) : wait_for(child);
  return contents_of(output);
}

}  // namespace tiletune::detail
