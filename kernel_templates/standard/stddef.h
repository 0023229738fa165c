#pragma once

namespace std {
using size_t = unsigned long;
using ptrdiff_t = long;
}  // namespace std
