// A radix sort from the most significant digit, which is taken from the range that the keys really span.
#include "dnn/cpu/ops/key_sort.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace graven::dnn::cpu {
namespace {

constexpr size_t kMostInserted = 16;
constexpr int kMostDigitBits = 9;

void sort_by_insertion(std::span<KeyedIndex> entries) {
  for (size_t next = 1; next < entries.size(); ++next) {
    if (entries[next - 1].key <= entries[next].key) continue;
    const KeyedIndex entry = entries[next];
    size_t place = next;
    for (; place > 0 && entries[place - 1].key > entry.key; --place) entries[place] = entries[place - 1];
    entries[place] = entry;
  }
}

// Leaves only groups of a few neighbours out of order. Each level of the recursion uses up 5 bits or more.
void sort_into_buckets(std::span<KeyedIndex> entries, KeyedIndex* spare) {
  int64_t least = INT64_MAX;
  int64_t most = INT64_MIN;
  for (const KeyedIndex& entry : entries) {
    least = std::min(least, entry.key);
    most = std::max(most, entry.key);
  }
  if (least == most) return;
  const auto distance = [least](int64_t key) { return static_cast<uint64_t>(key) - least; };
  const int digit_bits = std::min<int>(kMostDigitBits, std::bit_width(entries.size()));
  const int shift = std::max<int>(std::bit_width(distance(most)), digit_bits) - digit_bits;
  size_t room[size_t{1} << kMostDigitBits];
  const std::span ends(room, (distance(most) >> shift) + 1);
  std::ranges::fill(ends, 0);
  for (const KeyedIndex& entry : entries) ++ends[distance(entry.key) >> shift];
  size_t total = 0;
  for (size_t& end : ends) total += std::exchange(end, total);
  for (const KeyedIndex& entry : entries) spare[ends[distance(entry.key) >> shift]++] = entry;
  std::copy_n(spare, entries.size(), entries.begin());
  if (shift == 0) return;
  size_t begin = 0;
  for (const size_t end : ends) {
    if (end - begin > kMostInserted) sort_into_buckets(entries.subspan(begin, end - begin), spare);
    begin = end;
  }
}

}  // namespace

void sort_by_key(std::span<KeyedIndex> entries, KeyedIndex* spare) {
  if (entries.size() > kMostInserted) sort_into_buckets(entries, spare);
  sort_by_insertion(entries);
}

}  // namespace graven::dnn::cpu
