#pragma once

namespace graven {

template <class... Types>
struct TypeList {
  template <template <class...> class Template>
  using As = Template<Types...>;
};

template <class... First, class... Second>
TypeList<First..., Second...> operator+(TypeList<First...>, TypeList<Second...>);

template <class... Lists>
using Joined = decltype((Lists() + ...));

}  // namespace graven
