// An XRT program that needs no card. Usage: xrt_host COPIES [abort | wait]
//
// It prints two readings of CLOCK_MONOTONIC that XRT's zero lies between.
#include <experimental/xrt_profile.h>
#include <xrt/xrt_bo.h>
#include <xrt/xrt_device.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>

namespace xrt_core {
unsigned long time_ns();
}

static long now_ns() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(int count, char** words) {
  const std::string ending = count > 2 ? words[2] : "";
  xrt::device card(0);
  xrt::bo memory(card, 256, 0);
  xrt::profile::user_event events;
  for (long left = std::atol(words[1]); left > 0; --left) {
    xrt::profile::user_range range("copy, \"in\"\nand out", "both ways");
    memory.sync(XCL_BO_SYNC_BO_TO_DEVICE);
    memory.sync(XCL_BO_SYNC_BO_FROM_DEVICE);
  }
  events.mark("copied");
  const long before = now_ns(), elapsed = xrt_core::time_ns(), after = now_ns();
  std::printf("%ld %ld\n", before - elapsed, after - elapsed);
  std::fflush(stdout);
  if (ending == "abort") std::abort();
  if (ending == "wait") std::getchar();
}
