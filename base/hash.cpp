#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace graven {

uint64_t checksum(Bytes bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace graven
