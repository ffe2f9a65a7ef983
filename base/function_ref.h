#pragma once

#include <type_traits>
#include <utility>

namespace graven {

template <class Signature>
class FunctionRef;

// A borrowed callable. Unlike std::function it never allocates, and it must not outlive its argument.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
    requires std::is_invocable_r_v<Result, const F&, Args...>
  FunctionRef(const F& function)
      : object_(&function), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

}  // namespace graven
