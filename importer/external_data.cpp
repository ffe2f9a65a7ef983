// A downloaded model may bring links of its own, so the folders that it may read follow from where the
// model's file lies, never from where a link to its data points.
//
// In Hugging Face's cache, a file of a snapshot is a link to CACHE/REPOSITORY/blobs/NAME. That is either the
// content, or a second link into a store that repositories share, CACHE/blobs/XX/NAME.
#include "importer/external_data.h"

#include <algorithm>
#include <cctype>

namespace graven::importer {
namespace {

namespace fs = std::filesystem;

// Empty if there is no such file.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  return fs::canonical(path, error);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// The shared store that holds the file, or nothing.
fs::path store_of(const fs::path& file) {
  const std::string shard = file.parent_path().filename().string();
  const bool is_shard = shard.size() == 2 &&
                        std::ranges::all_of(shard, [](unsigned char digit) { return std::isxdigit(digit); });
  const fs::path store = file.parent_path().parent_path();
  return is_shard && store.filename() == "blobs" ? store : fs::path();
}

// The blobs of the repository that the model links to, or nothing.
fs::path repository_blobs(const fs::path& model) {
  std::error_code error;
  const fs::path link = fs::read_symlink(model, error);
  if (error) return {};
  const fs::path folder = resolved((model.parent_path() / link).parent_path());
  return folder.filename() == "blobs" ? folder : fs::path();
}

bool is_in_same_cache(const fs::path& model, const fs::path& target) {
  const fs::path store = store_of(target);
  if (!store.empty() && store == store_of(resolved(model))) return true;
  const fs::path blobs = repository_blobs(model);
  if (blobs.empty()) return false;
  const fs::path cache = blobs.parent_path().parent_path();
  return target.parent_path() == blobs || store == cache / "blobs";
}

}  // namespace

bool stays_with(const fs::path& model, const fs::path& data) {
  const fs::path target = resolved(data);
  if (target.empty()) return true;  // Opening it names the cause.
  return is_inside(target, resolved(model.parent_path())) ||
         is_inside(target, resolved(model).parent_path()) || is_in_same_cache(model, target);
}

}  // namespace graven::importer
