// What compiler.py makes of `kernel<<<configuration...>>>(arguments...)`. The vendor's header
// declares
//   void standin_launch(standin::Kernel kernel, configuration...);
// in the global namespace, or in that of one of its parameters.
#pragma once

#include <cstddef>
#include <type_traits>

namespace standin {

// Plain data, so that a launch costs the compiler little. `arguments` lasts only as long as the
// call of standin_launch, which copies the bytes. Each task then calls `run(copy)`.
struct Kernel {
  const char *name;
  const char *architectures; // those that the file was compiled for, with spaces between
  void (*run)(const void *arguments);
  const void *arguments;
  size_t bytes;
  size_t parameter_bytes; // of the kernel's own parameters
};

#ifdef STANDIN_ARCHITECTURES
namespace {

struct Pick {
  template <class... Parameters>
  auto operator()(void (*kernel)(Parameters...)) const {
    return kernel;
  }
};

template <class... Parameters, class Function, class... Configuration>
auto taking(const char *name, Function function, Configuration... configuration) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "a kernel's parameters are copied as bytes");
  return [=](Parameters... values) {
    auto bound = [=] { function(values...); };
    auto run = [](const void *copy) { (*static_cast<const decltype(bound) *>(copy))(); };
    size_t bytes = (sizeof values + ... + 0);
    standin_launch(Kernel{name, STANDIN_ARCHITECTURES, run, &bound, sizeof bound, bytes},
                   configuration...);
  };
}

template <class... Parameters, class... Configuration>
auto with_parameters_of(const char *name, void (*kernel)(Parameters...),
                        Configuration... configuration) {
  return taking<Parameters...>(name, kernel, configuration...);
}

// `address` gives the kernel if the expression names just one. If its template arguments are left
// to deduction, or it is overloaded, `call` is used.
template <class Address, class Call, class... Configuration>
auto launch(const char *name, Address address, Call call, Configuration... configuration) {
  if constexpr (std::is_invocable_v<Address, Pick>) {
    return with_parameters_of(name, address(Pick{}), configuration...);
  } else {
    return [=](auto... values) {
      taking<decltype(values)...>(name, call, configuration...)(values...);
    };
  }
}

} // namespace
#endif
} // namespace standin
