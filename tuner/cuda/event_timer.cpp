#include "tuner/cuda/event_timer.h"

#include "tuner/cuda/driver.h"

namespace tiletune::detail::cuda {
namespace {

using Event = std::unique_ptr<CUevent_st, decltype(Driver::cuEventDestroy)>;

Event make_event() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "make an event");
  return {event, driver().cuEventDestroy};
}

class EventTimer final : public Timer {
 public:
  std::string name() const override { return "events"; }

  std::vector<double> time(StreamHandle stream, int runs, const Step& set_up,
                           const Step& work) override {
    std::vector<std::pair<Event, Event>> events;
    while (std::ssize(events) < runs) events.emplace_back(make_event(), make_event());
    for (int run = 0; run < runs; ++run) {
      set_up(run);
      check(driver().cuEventRecord(events[run].first.get(), stream), "record an event");
      work(run);
      check(driver().cuEventRecord(events[run].second.get(), stream), "record an event");
    }
    check(driver().cuStreamSynchronize(stream), "finish the work");

    std::vector<double> times;
    for (const auto& [start, end] : events) {
      float milliseconds = 0;
      check(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "read an event");
      times.push_back(milliseconds * 1e3);
    }
    return times;
  }
};

}  // namespace

std::unique_ptr<Timer> make_event_timer() { return std::make_unique<EventTimer>(); }

}  // namespace tiletune::detail::cuda
