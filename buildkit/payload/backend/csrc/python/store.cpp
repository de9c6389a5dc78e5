#include "python/store.hpp"

#include <thread>
#include <utility>

#include "errors.hpp"
#include "job/key_value.hpp"
#include "job/operation.hpp"

namespace torch_mpi {
namespace {

using Bytes = std::vector<uint8_t>;
using control::Fields;
using std::chrono::milliseconds;

std::string asText(const Bytes& bytes) {
  return {bytes.begin(), bytes.end()};
}

Bytes asBytes(const std::string& text) {
  return {text.begin(), text.end()};
}

// Methods that only some versions of torch have are not marked `override`.
class Store final : public c10d::Store {
 public:
  explicit Store(milliseconds timeout) : c10d::Store(timeout) {}

  c10::intrusive_ptr<c10d::Store> clone() { return makeStore(timeout_); }
  std::vector<std::string> listKeys() { return ask({"keys"}); }
  int64_t getNumKeys() override { return static_cast<int64_t>(listKeys().size()); }
  bool hasExtendedApi() const override { return true; }
  bool deleteKey(const std::string& key) override { return !ask({"delete", key}).empty(); }
  bool check(const Fields& keys) override { return firstMissing(keys).empty(); }
  void wait(const Fields& keys) override { wait(keys, timeout_); }

  void set(const std::string& key, const Bytes& value) override {
    ask({"set", key, asText(value)});
  }

  void append(const std::string& key, const Bytes& value) override {
    ask({"append", key, asText(value)});
  }

  Bytes compareSet(const std::string& key, const Bytes& expected, const Bytes& value) override {
    return asBytes(ask({"swap", key, asText(expected), asText(value)})[0]);
  }

  Bytes get(const std::string& key) override {
    Fields reply;
    while ((reply = ask({"get", key})).empty()) {
      wait({key});
    }
    return asBytes(reply[0]);
  }

  int64_t add(const std::string& key, int64_t amount) override {
    const Fields reply = ask({"add", key, std::to_string(amount)});
    TORCH_CHECK_WITH(DistStoreError, !reply.empty(), "The MPI backend refuses this add: the key ",
                     key, " does not hold a number.");
    return std::stoll(reply[0]);
  }

  void wait(const Fields& keys, const milliseconds& timeout) override {
    const Clock::time_point start = Clock::now();
    for (Fields missing; !(missing = firstMissing(keys)).empty();) {
      const auto waited = std::chrono::duration_cast<milliseconds>(Clock::now() - start);
      TORCH_CHECK_WITH(DistStoreError, timeout == kNoTimeout || waited < timeout,
                       "The MPI backend failed in the store's wait for the key ", missing[0], ": ",
                       timedOutAfter(timeout), ".");
      // Every waiting rank asks rank 0, so they ask less often as time passes.
      std::this_thread::sleep_for(std::clamp(waited / 8, milliseconds(1), milliseconds(200)));
    }
  }

 private:
  Fields firstMissing(Fields keys) {
    keys.insert(keys.begin(), "missing");
    return ask(std::move(keys));
  }

  Fields ask(Fields request) {
    // A caller's timeout is for the key to appear, and may be shorter than rank 0 takes to answer.
    const milliseconds limit = std::max<milliseconds>(timeout_, std::chrono::minutes(1));
    try {
      if (std::optional<Fields> reply = key_value::ask(std::move(request), limit)) {
        return std::move(*reply);
      }
      throw Failure(text("rank 0 has not answered for ", limit.count() / 1000, " s"));
    } catch (const Failure& failure) {
      blockIfPythonEnded();
      C10_THROW_ERROR(
          DistStoreError,
          text("The MPI backend failed in a request to the store: ", failure.what(), "."));
    }
  }
};

}  // namespace

c10::intrusive_ptr<c10d::Store> makeStore(milliseconds timeout) {
  return c10::make_intrusive<Store>(timeout);
}

}  // namespace torch_mpi
